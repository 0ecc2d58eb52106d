#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "sherwood/key.h"

namespace sherwood {

// What a table holds for a key: a row or, until the key has occurred often
// enough, just the metadata of one. It never holds both.
enum KeyState : uint8_t { kRows, kWaiting };
inline constexpr KeyState kKeyStates[] = {kRows, kWaiting};

// A row is its metadata, then its weights, then its optimizer's state, all
// aligned to 4 bytes.
struct RowMetadata {
  static constexpr uint16_t kLastGeneration = 4095;

  // Times are ticks of the table's clock, of which 36 bits are kept.
  void set_last_write(uint64_t now) {
    time_low = static_cast<uint32_t>(now);
    time_high = now >> 32 & 15;
  }
  // Returns the ticks since the last write, or 0 if that is later than `now`.
  uint64_t AgeAt(uint64_t now) const {
    const uint64_t age = now - (uint64_t{time_high} << 32 | time_low);
    return std::max<int64_t>(static_cast<int64_t>(age << 28) >> 28, 0);
  }
  // Returns the count at `now`. It halves at each multiple of `half_life`,
  // unless that is 0.
  uint32_t CountAt(uint64_t now, uint64_t half_life) const {
    if (half_life == 0) return count;
    const uint64_t halvings =
        (AgeAt(now) + half_life - 1 - now % half_life) / half_life;
    return count >> std::min<uint64_t>(halvings, 16);
  }

  uint32_t time_low;
  uint16_t count;            // Occurrences in pushes, as of the last write.
  uint16_t generation : 12;  // When it last changed: see ChangeTracker.
  uint16_t time_high : 4;
};
static_assert(sizeof(RowMetadata) == 8);

inline RowMetadata& MetadataOf(std::byte* row) {
  return *reinterpret_cast<RowMetadata*>(row);
}

// Where a row is in memory, until its map next gains or loses a key.
struct Row {
  explicit operator bool() const { return head != nullptr; }
  RowMetadata& metadata() const { return MetadataOf(head); }
  float* weights() const {
    return reinterpret_cast<float*>(head + sizeof(RowMetadata));
  }

  std::byte* head;  // Its metadata and weights, or null for no row.
  float* state;
};

// Rows copied out of a table, with 0 for their generation.
struct RowBatch {
  void Add(Key key, std::span<const std::byte> row) {
    keys.push_back(key);
    rows.insert(rows.end(), row.begin(), row.end());
    MetadataOf(&rows[rows.size() - row.size()]).generation = 0;
  }
  // Appends rows from another batch, whose generations are already 0.
  void Append(std::span<const Key> more_keys,
              std::span<const std::byte> more_rows) {
    keys.insert(keys.end(), more_keys.begin(), more_keys.end());
    rows.insert(rows.end(), more_rows.begin(), more_rows.end());
  }
  void Clear() {
    keys.clear();
    rows.clear();
  }
  size_t bytes() const { return keys.size() * sizeof(Key) + rows.size(); }

  std::vector<Key> keys;
  std::vector<std::byte> rows;
};

}  // namespace sherwood
