#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <tuple>

#include "base/status.h"
#include "server/slots/shard.h"
#include "storage/slot/cell.h"

namespace sherwood {

struct ScanCursor {
  uint32_t slot = 0;
  std::optional<Key> after;  // For ScanRows.
  uint64_t from_hash = 0;    // For ScanHottest.
};

// A slot's rows lie in the order of a random hash, so those in the first
// `fraction` of all hashes are a fair sample, whatever the slots' sizes.
inline uint64_t LastHashOf(double fraction) {
  return fraction < 1 ? static_cast<uint64_t>(std::ldexp(fraction, 64))
                      : UINT64_MAX;
}

// Fills `page` with up to `limit` rows of the shard's own slots. Returns where
// to go on, if anywhere before `end_slot`.
inline absl::StatusOr<std::optional<ScanCursor>> ScanRows(
    Shard& shard, StoredTable& table, ScanCursor cursor, uint32_t end_slot,
    size_t limit, std::span<const SlotMark> seen, RowPage& page,
    double fraction = 1) {
  const uint64_t last_hash = LastHashOf(fraction);
  const std::vector<Mark> marks = shard.BySlot(seen);
  const std::shared_ptr<const SlotAssignment> now = shard.assignment();
  for (; cursor.slot < end_slot; cursor = {cursor.slot + 1}) {
    if (!now->Owns(cursor.slot)) continue;
    RETURN_IF_ERROR(shard.cell(cursor.slot, table)
                        .Scan(cursor.after, last_hash, limit - page.keys.size(),
                              marks[cursor.slot], page));
    if (page.keys.size() == limit)
      return ScanCursor{cursor.slot, page.keys.back()};
  }
  return std::nullopt;
}

// Like ScanRows, but it reads the metadata of a few milliseconds' worth of
// rows, a map at a time, and gives only the `limit` with the highest counts. It
// adds how many it has read to `compared`.
inline absl::StatusOr<std::optional<ScanCursor>> ScanHottest(
    Shard& shard, StoredTable& table, ScanCursor cursor, uint32_t end_slot,
    size_t limit, std::span<const SlotMark> seen, RowPage& page,
    uint64_t& compared) {
  constexpr size_t kStepRows = 250'000;
  // Reading this many cold bytes takes about as long as one hot row.
  constexpr size_t kColdBytesPerRow = 32;
  const std::vector<Mark> marks = shard.BySlot(seen);
  const std::shared_ptr<const SlotAssignment> now = shard.assignment();
  const uint64_t ticks = table.clock().ticks();
  const auto rank = [&](const Cell::KeyMetadata& row) {
    return std::tuple(-int{row.metadata.count}, row.metadata.AgeAt(ticks),
                      row.key);
  };
  std::vector<Cell::KeyMetadata> hottest, rows;  // The first is a heap.
  const auto consider = [&](const Cell::KeyMetadata& row) {
    if (hottest.size() == limit) {
      if (rank(row) > rank(hottest.front())) return;
      std::ranges::pop_heap(hottest, {}, rank);
      hottest.pop_back();
    }
    hottest.push_back(row);
    std::ranges::push_heap(hottest, {}, rank);
  };

  for (size_t left = kStepRows; cursor.slot < end_slot && left > 0;) {
    std::optional<uint64_t> next;
    if (now->Owns(cursor.slot)) {
      Slot& slot = shard.slot(cursor.slot);
      RETURN_IF_ERROR(slot.Check(marks[cursor.slot]));
      rows.clear();
      ColdReads reads;
      next = cursor.from_hash;
      RETURN_IF_ERROR(Cell(slot, table, kRows).ReadMetadata(next, reads, rows));
      left -= std::min(left, rows.size() + reads.bytes() / kColdBytesPerRow);
      std::ranges::for_each(rows, consider);
      compared += rows.size();
    }
    cursor = {next ? cursor.slot : cursor.slot + 1, {}, next.value_or(0)};
  }
  for (const Cell::KeyMetadata& row : hottest) {
    const uint32_t slot = SlotOf(row.key, shard.slot_count());
    RETURN_IF_ERROR(
        shard.cell(slot, table).Copy({&row.key, 1}, marks[slot], page));
  }
  return cursor.slot < end_slot ? std::optional(cursor) : std::nullopt;
}

}  // namespace sherwood
