#pragma once

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "base/status.h"
#include "storage/checkpoint/rows_file.h"

namespace sherwood {

// Writes hand a capture a few rows of every table and slot at a time. This
// gathers them into large frames that each span few slots, so that a reader can
// fetch what it needs in few requests, and skip the rest.
class RowSorter {
 public:
  RowSorter(RowsWriter& writer, size_t most_bytes)
      : writer_(writer), most_bytes_(most_bytes) {}

  absl::Status Add(uint32_t tag, KeyState key_state, const RowBatch& more) {
    if (most_bytes_ == 0) return writer_.AddRows(tag, key_state, more);
    const auto own = batches_.try_emplace({tag, key_state}).first;
    RowBatch& batch = own->second;
    batch.Append(more.keys, more.rows);
    bytes_ += more.bytes();
    if (batch.bytes() >= kMostAtOnceBytes) return Write(own);
    while (bytes_ > most_bytes_) {
      RETURN_IF_ERROR(
          Write(std::ranges::max_element(batches_, {}, [](const auto& entry) {
            return entry.second.bytes();
          })));
    }
    return absl::OkStatus();
  }

  absl::Status Flush() {
    while (!batches_.empty()) RETURN_IF_ERROR(Write(batches_.begin()));
    return absl::OkStatus();
  }

 private:
  using Batches = std::map<std::pair<uint32_t, KeyState>, RowBatch>;
  // Writes may be waiting meanwhile.
  static constexpr size_t kMostAtOnceBytes = 2 << 20;

  // A counting sort, since this shares the cores with training.
  static std::vector<uint32_t> OrderBySlot(std::span<const Key> keys) {
    std::vector<uint32_t> starts(kMaxSlots);
    for (const Key key : keys) ++starts[SlotOf(key, kMaxSlots)];
    uint32_t sum = 0;
    for (uint32_t& start : starts) sum += std::exchange(start, sum);
    std::vector<uint32_t> order(keys.size());
    for (uint32_t i = 0; i < keys.size(); ++i)
      order[starts[SlotOf(keys[i], kMaxSlots)]++] = i;
    return order;
  }

  absl::Status Write(Batches::iterator which) {
    const Batches::node_type node = batches_.extract(which);
    const auto [tag, key_state] = node.key();
    const RowBatch& batch = node.mapped();
    bytes_ -= batch.bytes();
    if (batch.bytes() <= kRowsFrameBytes)
      return writer_.AddRows(tag, key_state, batch);
    const std::vector<uint32_t> order = OrderBySlot(batch.keys);
    RowBatch frame;
    for (const uint32_t i : order) {
      const size_t row_bytes = batch.rows.size() / order.size();
      frame.Add(batch.keys[i],
                Bytes(batch.rows).subspan(i * row_bytes, row_bytes));
      if (frame.bytes() < kRowsFrameBytes) continue;
      RETURN_IF_ERROR(writer_.AddRows(tag, key_state, frame));
      frame.Clear();
    }
    return writer_.AddRows(tag, key_state, frame);
  }

  RowsWriter& writer_;
  const size_t most_bytes_;
  Batches batches_;
  size_t bytes_ = 0;
};

}  // namespace sherwood
