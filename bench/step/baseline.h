// The baseline is a parameter server written for this one step and for speed
// alone: it has no retries, log, eviction, metrics or second shard.

#pragma once

#include <memory>
#include <string>

#include "bench/step/workload.h"
#include "bench/store.h"

namespace sherwood::bench {

// The width is a compile-time constant on both sides, and one of these.
inline constexpr uint32_t kBaselineDims[] = {8, 16, 32, 64, 128};

// Serves on a free port of loopback, until the process is killed.
[[noreturn]] void ServeBaseline(const StepModel& model);

// Each table has an equal part of a call's keys. A push must be given the very
// keys of the pull before it.
std::unique_ptr<Store> ConnectToBaseline(const std::string& address,
                                         const StepModel& model);

}  // namespace sherwood::bench
