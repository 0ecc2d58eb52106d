#include "server/slots/shard_capture.h"

#include "core/status.h"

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
      Share& share = tables_[tag].shares[i] = {slot, {}, {&spool_, tag}};
      captures.push_back({*table->rows, ids, share.capture, share.usage});
    }
    shard.slot(slot).BeginCaptures(captures, [&](const SlotHistory& history) {
      for (Table& table : tables_)
        table.shares[i].is_whole = table.shares[i].capture.whole();
      if (on_slot) on_slot(history);
    });
    for (const Slot::NewCapture& each : captures)
      total_bytes_ += FileBytes(each.table.format(), each.usage);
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
  const uint64_t bytes = FileBytes(table.format(), share.usage, key_state);
  for (uint64_t reported = 0; next;) {
    RETURN_IF_ERROR(spool_.status());
    shard_.cell(share.slot, table, key_state).ReadCapture(capture, batch);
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
