// The search for a perfect hash function, after PTHash (Pibiri and Trani,
// 2021).

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "frozen/format.h"

namespace sherwood::frozen {

// With four keys in a bucket, the pilots take half a byte for each row. A small
// partition has few spare slots, and needs smaller buckets.
constexpr uint32_t BucketsFor(uint64_t rows_in_partition) {
  return static_cast<uint32_t>(rows_in_partition / 4 + 32);
}

// Gives each bucket the least pilot that sends its keys to free slots, larger
// buckets first. `hashes` are a partition's, distinct and ascending. In the
// rare case that a bucket has no such pilot, another salt will do.
std::optional<std::vector<Pilot>> FindPilots(const Geometry& geometry,
                                             const Partition& partition,
                                             std::span<const uint64_t> hashes);

}  // namespace sherwood::frozen
