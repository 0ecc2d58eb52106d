#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "frozen/format.h"
#include "frozen/spool.h"

namespace sherwood::frozen {

// Writes a frozen table of any size in under 100 MiB of memory, by sorting its
// rows into partitions on disk. The same rows give the same bytes, in whatever
// order they come. After a failure, destroy it.
class Writer {
 public:
  using Progress = absl::FunctionRef<void(uint64_t done, uint64_t total)>;

  // `path` must not exist yet. Scratch files get names that start with it, and
  // need as much room again as the file. A partition's records take about
  // `partition_bytes` at most.
  Writer(std::string path, const std::string& table, const WeightCodec& codec,
         size_t partition_bytes = 16 << 20);

  // Adds rows of finite weights. Fails if one is too large for the precision.
  absl::Status Append(std::span<const Key> keys,
                      std::span<const float> weights);

  // Writes the file. Fails if a key has come twice.
  absl::Status Finish(Progress progress = [](uint64_t, uint64_t) {});

 private:
  const std::string path_;
  const WeightCodec codec_;
  const size_t partition_bytes_;
  Header header_;
  Spool records_;
  std::vector<std::byte> record_;
};

}  // namespace sherwood::frozen
