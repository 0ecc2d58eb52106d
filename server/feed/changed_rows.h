#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "batch/routed_keys.h"
#include "server/slots/shard.h"

namespace sherwood {

// How far a follower has read one slot.
struct Bookmark {
  uint32_t slot = 0;
  uint64_t offset = 0;  // In the slot's notes.
  Mark mark;
  // The follower has the writes as far as `mark`, and none after.
  bool is_exact = false;
};

// The rows that have changed in some slots since a follower's bookmarks, as
// they are now. feed.proto has the contract.
struct ChangedRows {
  struct Wanted {
    uint64_t follower;
    std::span<const Bookmark> bookmarks;
    std::span<StoredTable* const> tables;  // Distinct.
    size_t most_bytes;   // The size of keys and rows, give or take a row.
    size_t notes_bytes;  // What all slots' notes may take.
  };

  struct OfSlot {
    Bookmark next;
    bool has_gap;
    bool has_more;
  };

  static absl::StatusOr<ChangedRows> Read(Shard& shard, const Wanted& wanted);

  std::vector<absl::StatusOr<OfSlot>> slots;  // For the first few bookmarks.
  bool is_pressed = false;
  std::shared_ptr<const RoutedKeys> keys;
  PooledArray<bool> found;
  // The found keys' rows are the first `value_count` values.
  PooledArray<float> rows;
  size_t value_count = 0;
};

}  // namespace sherwood
