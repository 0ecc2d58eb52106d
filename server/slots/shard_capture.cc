#include "server/slots/shard_capture.h"

#include "base/status.h"

namespace sherwood {
namespace {

// A snapshot is only ever read whole, so its rows need no sorting.
RowSpool::Limits SpoolLimits(RowMemory::Limits limits, size_t saves) {
  const size_t alone =
      std::clamp<size_t>(limits.reserve_bytes() / 4, 1 << 20, 64 << 20);
  if (saves == 0) return {alone, 0};
  const size_t share = std::max<size_t>(alone / saves, 1 << 20);
  return {share, share / 2};
}

}  // namespace

ShardCapture::ShardCapture(Shard& shard, std::span<const uint32_t> slots,
                           std::span<const Source> sources, RowsWriter& writer,
                           const OnSlot& on_slot, RowSpool::OnStall on_stall,
                           size_t saves)
    : shard_(shard),
      writer_(writer),
      spool_(writer, SpoolLimits(shard.memory().limits(), saves),
             std::move(on_stall)) {
  for (const Source& source : sources)
    tables_.push_back({source.table->rows, std::vector<Share>(slots.size())});
  for (size_t i = 0; i < slots.size(); ++i) {
    const uint32_t slot = slots[i];
    std::vector<Slot::NewCapture> captures;
    for (uint32_t tag = 0; tag < sources.size(); ++tag) {
      const auto& [table, ids] = sources[tag];
      Share& share = tables_[tag].shares[i] = {
          slot, {}, {&spool_, tag, /*is_snapshot=*/saves == 0}};
      captures.push_back(
          {*table->rows, ids, share.capture, share.usage, &share.cold_digest});
    }
    shard.slot(slot).BeginCaptures(captures, [&](const SlotHistory& history) {
      for (Table& table : tables_)
        table.shares[i].is_whole = table.shares[i].capture.whole();
      if (on_slot) on_slot(history);
    });
    for (const Slot::NewCapture& each : captures) {
      const RowFormat& format = each.table.format();
      total_bytes_ += saves == 0 ? SnapshotBytesOf(format, each.usage)
                                 : FileBytes(format, each.usage);
      // A checkpoint says about how much memory its rows would need.
      each.usage.bytes += each.usage.cold_rows * (sizeof(Key) + format.bytes());
    }
  }
  for (uint32_t tag = 0; tag < sources.size(); ++tag)
    tables_[tag].time = sources[tag].table->rows->clock().Read();
}

ShardCapture::~ShardCapture() {
  for (auto& [rows, shares, time] : tables_) {
    const std::shared_ptr<StoredTable> table = rows.lock();
    if (table == nullptr) continue;
    for (Share& share : shares)
      shard_.slot(share.slot).EndCapture(*table, share.capture);
  }
}

absl::Status ShardCapture::Run(const std::stop_token& stop,
                               std::atomic<uint64_t>& done_bytes) {
  // This thread may be stuck on the disk by then.
  const std::stop_callback free_writes(
      stop, [&] { spool_.GiveUp(absl::CancelledError("it was cancelled")); });
  RowBatch batch;
  for (uint32_t tag = 0; tag < tables_.size(); ++tag) {
    for (const KeyState key_state : kKeyStates) {
      for (Share& share : tables_[tag].shares) {
        if (const auto table = tables_[tag].rows.lock())
          RETURN_IF_ERROR(Write(*table, key_state, share, batch, done_bytes));
      }
      RETURN_IF_ERROR(writer_.AddRows(tag, key_state, batch));
      batch.Clear();
    }
    if (const auto table = tables_[tag].rows.lock())
      RETURN_IF_ERROR(WriteIndex(*table, tag, done_bytes));
    std::vector<Key> erased;
    for (const Share& share : tables_[tag].shares) {
      erased.insert(erased.end(), share.capture.erased.begin(),
                    share.capture.erased.end());
      if (erased.size() * sizeof(Key) >= kRowsFrameBytes)
        RETURN_IF_ERROR(writer_.AddErased(tag, std::exchange(erased, {})));
    }
    RETURN_IF_ERROR(writer_.AddErased(tag, erased));
  }
  return spool_.Finish();
}

absl::Status ShardCapture::Write(StoredTable& table, KeyState key_state,
                                 Share& share, RowBatch& batch,
                                 std::atomic<uint64_t>& done_bytes) {
  Capture& capture = share.capture;
  const std::optional<uint64_t>& next = capture.next_hash[key_state];
  TableUsage usage = share.usage;
  if (capture.is_snapshot) usage.rows -= usage.cold_rows;
  const uint64_t bytes = FileBytes(table.format(), usage, key_state);
  for (uint64_t reported = 0; next;) {
    RETURN_IF_ERROR(spool_.status());
    RETURN_IF_ERROR(
        shard_.cell(share.slot, table, key_state).ReadCapture(capture, batch));
    if (batch.bytes() >= kRowsFrameBytes) {
      RETURN_IF_ERROR(writer_.AddRows(capture.tag, key_state, batch));
      RETURN_IF_ERROR(writer_.KeepUp());
      batch.Clear();
    }
    const uint64_t reached = next ? bytes / 65536 * (*next >> 48) : bytes;
    done_bytes += reached - std::exchange(reported, reached);
  }
  return absl::OkStatus();
}

absl::Status ShardCapture::WriteIndex(StoredTable& table, uint32_t tag,
                                      std::atomic<uint64_t>& done_bytes) {
  ColdRuns runs;
  for (Share& share : tables_[tag].shares) {
    if (!share.capture.is_snapshot || share.usage.cold_rows == 0) continue;
    while (share.capture.next_tag) {
      RETURN_IF_ERROR(spool_.status());
      std::vector<ColdIndex::Entry> entries;
      shard_.cold_cell(share.slot, table).ReadIndex(share.capture, entries);
      runs.Add(share.slot, entries);
      if (runs.words().size_bytes() < kRowsFrameBytes) continue;
      RETURN_IF_ERROR(writer_.AddColdIndex(tag, std::exchange(runs, {})));
      RETURN_IF_ERROR(writer_.KeepUp());
    }
    done_bytes += share.usage.cold_rows * sizeof(ColdIndex::Entry);
  }
  return writer_.AddColdIndex(tag, runs);
}

std::vector<uint64_t> ShardCapture::cold_digests(uint32_t tag) const {
  std::vector<uint64_t> digests;
  digests.reserve(tables_[tag].shares.size());
  for (const Share& share : tables_[tag].shares)
    digests.push_back(share.cold_digest);
  return digests;
}

TableUsage ShardCapture::usage(uint32_t tag) const {
  TableUsage usage;
  for (const Share& share : tables_[tag].shares) usage += share.usage;
  return usage;
}

std::vector<TableUsage> ShardCapture::usages(uint32_t tag) const {
  std::vector<TableUsage> usages;
  usages.reserve(tables_[tag].shares.size());
  for (const Share& share : tables_[tag].shares) usages.push_back(share.usage);
  return usages;
}

std::vector<bool> ShardCapture::whole_slots(uint32_t tag) const {
  std::vector<bool> whole(shard_.slot_count());
  for (const Share& share : tables_[tag].shares)
    whole[share.slot] = share.is_whole;
  return whole;
}

}  // namespace sherwood
