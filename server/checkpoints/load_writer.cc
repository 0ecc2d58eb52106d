#include "server/checkpoints/load_writer.h"

#include "server/engine/load.h"
#include "server/slots/found_rows.h"

namespace sherwood {
namespace {

constexpr size_t kFlushEveryBytes = 4 << 20;

}  // namespace

absl::Status LoadWriter::Apply(KeyState key_state, std::span<const Key> keys,
                               Bytes rows) {
  if (stop_.stop_requested()) return absl::CancelledError("it was cancelled");
  RETURN_IF_ERROR(shard_.catalog().Find(table_->record.id).status());
  RETURN_IF_ERROR(shard_.AssignmentAt(map_epoch_).status());
  const size_t row_bytes = keys.empty() ? 0 : rows.size() / keys.size();
  for (size_t first = 0, count = 0; first < keys.size(); first += count) {
    // An erase too must read the rows that are cold.
    count = std::min(RowsAtOnce(*table_->rows), keys.size() - first);
    RETURN_IF_ERROR(
        durability_.AwaitDisk(count * (sizeof(Key) + row_bytes), stop_));
    RETURN_IF_ERROR(Write(key_state, keys.subspan(first, count),
                          rows.subspan(first * row_bytes, count * row_bytes)));
    unflushed_bytes_ += count * (sizeof(Key) + row_bytes);
    if (unflushed_bytes_ < kFlushEveryBytes) continue;
    unflushed_bytes_ = 0;
    RETURN_IF_ERROR(durability_.AwaitCopies(map_epoch_));
  }
  ++activity_;
  return absl::OkStatus();
}

absl::Status LoadWriter::EraseIf(uint32_t slot, KeyState key_state,
                                 absl::FunctionRef<bool(Key)> is_doomed) {
  for (std::optional<Key> after;;) {
    ASSIGN_OR_RETURN(std::vector<Key> keys,
                     shard_.cell(slot, *table_->rows, key_state)
                         .KeysAfter(after, 4 * RowsAtOnce(*table_->rows)));
    if (keys.empty()) return absl::OkStatus();
    after = keys.back();
    std::erase_if(keys, [&](Key key) { return !is_doomed(key); });
    RETURN_IF_ERROR(Apply(key_state, keys, {}));
  }
}

// The old rows' files are deleted only after a snapshot, which may take longer
// than spilling waits for room. So this retries while a snapshot makes
// progress.
absl::Status LoadWriter::Write(KeyState key_state, std::span<const Key> keys,
                               Bytes rows) {
  while (true) {
    const uint64_t before = durability_.activity();
    absl::Status status = LoadRows(engine_, table_, key_state, keys, rows);
    if (!absl::IsResourceExhausted(status) ||
        engine_.spiller().trouble().ok() || durability_.activity() == before ||
        stop_.stop_requested())
      return status;
  }
}

}  // namespace sherwood
