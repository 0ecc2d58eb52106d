#include "frozen/finder.h"

#include <algorithm>

#include "base/prefetch.h"

namespace sherwood::frozen {

void Finder::Locate(std::span<const Key> keys) {
  const Geometry geometry = file_.geometry;
  const std::span offsets(offsets_.data(), std::min(keys.size(), kFlight));
  std::array<uint64_t, kFlight> hashes;
  for (size_t i = 0; i < offsets.size(); ++i) {
    hashes[i] = geometry.HashOf(keys[i]);
    offsets[i] = geometry.PilotOffset(hashes[i]);
    Prefetch(start_, offsets[i]);
  }
  Check(offsets, sizeof(Pilot));
  for (size_t i = 0; i < offsets.size(); ++i) {
    const Partition& home = file_.partitions[geometry.PartitionOf(hashes[i])];
    offsets[i] = geometry.RecordOffset(
        home.first_slot +
        home.SlotOf(hashes[i], Load<Pilot>(start_ + offsets[i])));
  }
  Check(offsets, record_bytes_);
  std::fill_n(&offsets_[offsets.size()], kAhead + kBurst, 0);
  PrefetchRecords(0, std::min(kAhead, offsets.size()));
}

void Finder::PrefetchRecords(size_t first_seat, size_t count) const {
  for (const uint64_t offset : std::span(offsets_).subspan(first_seat, count))
    PrefetchRow(start_ + offset, record_bytes_);
}

void Finder::Check(std::span<const uint64_t> offsets, size_t size) {
  if (file_.pages.HaveAllPassed()) return;
  for (const uint64_t offset : offsets) {
    if (!file_.pages.AreSound(offset, size)) [[unlikely]]
      return status_.Update(file_.DamageNear(offset));
  }
}

}  // namespace sherwood::frozen
