// The bytes of a frozen table, as docs/formats/frozen.md describes them.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/mix.h"
#include "core/limits.h"
#include "core/weight_codec.h"
#include "sherwood/key.h"

namespace sherwood::frozen {

inline constexpr absl::string_view kMagic = "SHERWOODFROZ";
inline constexpr uint32_t kVersion = 1;
inline constexpr size_t kPageBytes = 4096;  // Each has a checksum.

using Pilot = uint16_t;

struct Header {
  std::array<char, kMagic.size()> magic = {};
  uint32_t version = kVersion;
  uint64_t rows = 0;
  uint64_t seed = 0;  // The sum of the records' checksums.
  uint32_t dim = 0;
  uint32_t precision = 0;
  uint32_t partition_bits = 0;
  uint32_t buckets = 0;  // In each partition.
  std::array<char, kMaxNameBytes> name = {};
  std::array<char, 72> padding = {};
  uint64_t checksum = 0;
};
static_assert(sizeof(Header) == 256);

// Maps `hash` evenly onto [0, size), and keeps its order.
constexpr uint64_t Scale(uint64_t hash, uint64_t size) {
  return static_cast<uint64_t>(__uint128_t{hash} * size >> 64);
}

// The keys whose hashes start with the same bits have a run of slots.
struct Partition {
  // Returns the slot, within this run, of a key whose bucket has `pilot`.
  uint64_t SlotOf(uint64_t hash, Pilot pilot) const {
    constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
    return Scale((hash ^ (uint64_t{salt} << 16 | pilot) * kOdd) * kOdd, slots);
  }

  uint64_t first_slot = 0;
  uint32_t slots = 0;
  uint32_t salt = 0;
};

// Returns how many slots these rows and partitions take. The spare slots
// shorten the search for pilots.
constexpr uint64_t SlotsFor(uint64_t rows, uint64_t partitions) {
  return rows + rows / 40 + partitions;
}

// Where a valid header says that things are. Offsets count bytes in the file.
struct Geometry {
  explicit Geometry(const Header& header);

  uint64_t HashOf(Key key) const { return Mix64(key ^ seed); }
  uint64_t PartitionOf(uint64_t hash) const {
    return hash >> (64 - partition_bits);
  }
  uint64_t BucketOf(uint64_t hash) const {  // In its partition.
    return Scale(hash << partition_bits, buckets);
  }
  uint64_t PilotOffset(uint64_t hash) const {
    return pilots_offset + Scale(hash, partitions * buckets) * sizeof(Pilot);
  }
  uint64_t RecordOffset(uint64_t slot) const {
    return sizeof(Header) + slot * record_bytes;
  }

  WeightCodec codec;
  uint64_t seed;
  uint32_t partition_bits;
  uint32_t buckets;
  uint64_t partitions;
  uint64_t slots;
  size_t record_bytes;  // A key, and then its row.
  uint64_t pilots_offset;
  uint64_t partitions_offset;
  uint64_t checksums_offset;
  uint64_t pages;
  uint64_t file_bytes;
};

template <typename T>
T Load(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

uint64_t Checksum(std::span<const std::byte> bytes, uint64_t seed = 0);
bool HasChecksum(std::span<const std::byte> bytes, uint64_t seed,
                 uint64_t checksum);

// Fills in the magic and the checksum.
Header Sealed(Header header);

// Checks the header, and that the file is as long as the header says.
absl::StatusOr<Header> ReadHeader(std::span<const std::byte> file);

}  // namespace sherwood::frozen
