#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bench/cores.h"
#include "bench/load.h"
#include "bench/step/workload.h"

namespace sherwood::bench {

// A server with empty tables, and the callers that are connected to it.
struct StepContender {
  std::string name;
  std::unique_ptr<ServerProcess> server;  // Null for a library.
  Callers callers;
};

// Returns the baseline first. The servers get one core, and the calling thread
// stays on another. A log goes in `folder`.
std::vector<StepContender> StartContenders(const StepModel& model,
                                           const Cores& cores,
                                           const std::string& folder);

}  // namespace sherwood::bench
