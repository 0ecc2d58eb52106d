#pragma once

#include <array>
#include <span>

#include "frozen/table_file.h"

namespace sherwood::frozen {

// Finds a call's keys in order. A key takes two loads, of its pilot and of its
// record. A *flight* of keys takes each step together, so that the loops are
// short and the cache misses overlap.
class Finder {
 public:
  Finder(const TableFile& file, std::span<const Key> keys)
      : file_(file), keys_(keys) {}

  // Returns the encoded row of key `i`, or null. `i` counts up from 0.
  const std::byte* Find(size_t i) {
    const size_t seat = i % kFlight;
    if (seat == 0) [[unlikely]]
      Locate(keys_.subspan(i));
    if (seat % kBurst == 0) [[unlikely]]
      PrefetchRecords(seat + kAhead, kBurst);
    const std::byte* record = start_ + offsets_[seat];
    return Load<Key>(record) == keys_[i] ? record + sizeof(Key) : nullptr;
  }

  // Unless this is OK, the rows that were found may be wrong.
  const absl::Status& status() const { return status_; }

 private:
  static constexpr size_t kFlight = 512;
  static constexpr size_t kAhead = 16;
  // Records that are asked for together wait for their TLB misses together.
  static constexpr size_t kBurst = 8;

  // Fills `offsets_` for the flight that `keys` start with.
  void Locate(std::span<const Key> keys);
  void Check(std::span<const uint64_t> offsets, size_t size);
  void PrefetchRecords(size_t first_seat, size_t count) const;

  const TableFile& file_;
  const std::span<const Key> keys_;
  const std::byte* const start_ = file_.At(0);
  const size_t record_bytes_ = file_.geometry.record_bytes;
  std::array<uint64_t, kFlight + kAhead + kBurst> offsets_;  // Of records.
  absl::Status status_;
};

}  // namespace sherwood::frozen
