#pragma once

#include <string>

#include "bench/load.h"
#include "bench/step/workload.h"

namespace sherwood::bench {

// Hot rows in a hash map over cold ones in RocksDB, as Paddle and FBGEMM keep
// them, within about this much memory. It trains with Adagrad, in this process,
// and has no log. There are no callers if the build has no RocksDB.
Callers OpenRocksDbPeer(const StepModel& model, size_t memory_bytes,
                        const std::string& folder);

}  // namespace sherwood::bench
