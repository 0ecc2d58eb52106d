#pragma once

#include <string>

#include "bench/store.h"

namespace sherwood::bench {

// These four fork, so they must run before anything starts gRPC.
void RunStepBenchmark(const Options& options);
void RunStorageBenchmark(const Options& options);
void RunScaleBenchmark(const Options& options);
void RunSpillBenchmark(const Options& options);

void RunColdBenchmark(const Options& options);
void RunFrozenBenchmark(const Options& options);
void RunStreamBenchmark(const Options& options);
void RunOverheadBenchmark(const Options& options);
void RunDurabilityBenchmark(const Options& options);
void RunElasticBenchmark(const Options& options);
void RunFollowerBenchmark(const Options& options);
void RunSoak(const Options& options);

// A load on servers that the user runs.
struct OwnCluster {
  std::string servers;
  uint32_t dim = 16;
  size_t batch = 16384;
  size_t callers = 2;
};
void LoadOwnCluster(const OwnCluster& cluster, const Options& options);

// The C++ client's turns in the Python benchmarks. For each line of input,
// "insert", "pull" or "push" and then seconds, it prints keys a second.
void CallOnCommand(const std::string& servers, const Options& options);

}  // namespace sherwood::bench
