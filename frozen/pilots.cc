#include "frozen/pilots.h"

#include <algorithm>
#include <limits>

namespace sherwood::frozen {
namespace {

using Bucket = std::span<const uint64_t>;

// Takes a slot for each of the bucket's keys, or none at all.
bool TakeSlots(const Partition& partition, Bucket bucket, Pilot pilot,
               std::vector<uint8_t>& taken) {
  size_t placed = 0;
  while (placed < bucket.size()) {
    uint8_t& slot = taken[partition.SlotOf(bucket[placed], pilot)];
    if (slot != 0) break;
    slot = 1;
    ++placed;
  }
  if (placed == bucket.size()) return true;
  for (const uint64_t hash : bucket.first(placed))
    taken[partition.SlotOf(hash, pilot)] = 0;
  return false;
}

}  // namespace

std::optional<std::vector<Pilot>> FindPilots(const Geometry& geometry,
                                             const Partition& partition,
                                             std::span<const uint64_t> hashes) {
  std::vector<Bucket> buckets;
  for (auto begin = hashes.begin(); begin != hashes.end();) {
    const auto end = std::find_if(begin, hashes.end(), [&](uint64_t hash) {
      return geometry.BucketOf(hash) != geometry.BucketOf(*begin);
    });
    buckets.emplace_back(begin, end);
    begin = end;
  }
  std::ranges::sort(buckets, [](Bucket a, Bucket b) {
    return a.size() != b.size() ? a.size() > b.size() : a.data() < b.data();
  });

  std::vector<Pilot> pilots(geometry.buckets);
  std::vector<uint8_t> taken(partition.slots);
  for (const Bucket bucket : buckets) {
    Pilot pilot = 0;
    while (!TakeSlots(partition, bucket, pilot, taken)) {
      if (pilot++ == std::numeric_limits<Pilot>::max()) return std::nullopt;
    }
    pilots[geometry.BucketOf(bucket.front())] = pilot;
  }
  return pilots;
}

}  // namespace sherwood::frozen
