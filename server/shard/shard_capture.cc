#include "server/shard/shard_capture.h"

#include "core/status.h"

namespace sherwood {

ShardCapture::ShardCapture(Shard& shard, std::span<const Source> sources,
                           RowsWriter& writer, const OnSlot& on_slot)
    : shard_(shard), writer_(writer) {
  const std::vector<uint32_t>& slots = shard.own_slots();
  for (const Source& source : sources)
    tables_.push_back({source.table->rows, std::vector<Share>(slots.size())});
  for (size_t i = 0; i < slots.size(); ++i) {
    const uint32_t slot = slots[i];
    shard.slot(slot).Exclusive([&](const SlotHistory& history) {
      for (uint32_t tag = 0; tag < sources.size(); ++tag) {
        StoredTable& table = *sources[tag].table->rows;
        Share& share = tables_[tag].shares[i];
        share = {slot, table.Usage(slot).rows, {&writer, tag}};
        if (sources[tag].commit_last_save) table.changes(slot).CommitSave();
        table.BeginCapture(slot, sources[tag].kind, share.capture);
        total_bytes_ += share.rows * (sizeof(Key) + table.row_bytes());
      }
      if (on_slot) on_slot(history);
    });
  }
}

ShardCapture::~ShardCapture() {
  for (auto& [rows, shares] : tables_) {
    const std::shared_ptr<StoredTable> table = rows.lock();
    if (table == nullptr) continue;
    for (Share& share : shares)
      shard_.slot(share.slot).Exclusive([&](const SlotHistory&) {
        table->changes(share.slot).End(share.capture);
      });
  }
}

absl::Status ShardCapture::Run(const std::stop_token& stop,
                               std::atomic<uint64_t>& done_bytes) {
  RowBatch batch;
  for (uint32_t tag = 0; tag < tables_.size(); ++tag) {
    for (Share& share : tables_[tag].shares) {
      if (const auto table = tables_[tag].rows.lock())
        RETURN_IF_ERROR(Write(*table, share, batch, stop, done_bytes));
    }
    RETURN_IF_ERROR(writer_.AddRows(tag, batch));
    batch.Clear();
  }
  return absl::OkStatus();
}

absl::Status ShardCapture::Write(const StoredTable& table, Share& share,
                                 RowBatch& batch, const std::stop_token& stop,
                                 std::atomic<uint64_t>& done_bytes) {
  Capture& capture = share.capture;
  const uint64_t bytes = share.rows * (sizeof(Key) + table.row_bytes());
  for (uint64_t reported = 0; capture.next_hash;) {
    if (stop.stop_requested()) return absl::CancelledError("it was cancelled");
    shard_.slot(share.slot).Shared([&](const SlotHistory&) {
      table.ReadCapture(share.slot, capture, batch);
    });
    if (batch.bytes() >= kRowsFrameBytes) {
      RETURN_IF_ERROR(writer_.AddRows(capture.tag, batch));
      batch.Clear();
    }
    const uint64_t reached =
        capture.next_hash ? bytes / 65536 * (*capture.next_hash >> 48) : bytes;
    done_bytes += reached - std::exchange(reported, reached);
  }
  return writer_.AddErased(capture.tag, capture.erased);
}

uint64_t ShardCapture::rows(uint32_t tag) const {
  uint64_t rows = 0;
  for (const Share& share : tables_[tag].shares) rows += share.rows;
  return rows;
}

std::vector<bool> ShardCapture::whole_slots(uint32_t tag) const {
  std::vector<bool> whole(shard_.slot_map().slots());
  for (const Share& share : tables_[tag].shares)
    whole[share.slot] = shard_.slot(share.slot).Shared([&](const SlotHistory&) {
      return share.capture.whole();
    });
  return whole;
}

}  // namespace sherwood
