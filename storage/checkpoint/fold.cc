#include "storage/checkpoint/fold.h"

#include <algorithm>
#include <array>

#include "base/random_id.h"
#include "base/status.h"

namespace sherwood {
namespace {

// Copies the rows and waiting keys of a selection, in frames of full size.
absl::Status CopyRows(Checkpoint& checkpoint,
                      const Checkpoint::Selection& selection, uint32_t tag,
                      RowsWriter& writer, Checkpoint::OnRead on_read) {
  std::array<RowBatch, 2> batches;
  RETURN_IF_ERROR(checkpoint.Read(selection, [&](const RowsChunk& chunk) {
    RETURN_IF_ERROR(on_read(chunk.file_bytes));
    if (chunk.rows.empty()) return absl::OkStatus();
    RowBatch& batch = batches[chunk.key_state];
    batch.Append(chunk.keys, chunk.rows);
    if (batch.bytes() < kRowsFrameBytes) return absl::OkStatus();
    RETURN_IF_ERROR(writer.AddRows(tag, chunk.key_state, batch));
    batch.Clear();
    return writer.KeepUp();
  }));
  for (const KeyState key_state : kKeyStates)
    RETURN_IF_ERROR(writer.AddRows(tag, key_state, batches[key_state]));
  return absl::OkStatus();
}

// Each slot stays in its part, since its rows' times are on that part's clocks.
absl::StatusOr<uint64_t> FoldPart(Checkpoint& checkpoint,
                                  const Manifest& summary,
                                  Checkpoint::OnRead on_read,
                                  uint64_t most_keys) {
  const KeyRange keys = summary.KeysOfPart(summary.part);
  uint64_t bytes = 0;
  for (const Manifest::Table& table : summary.tables)
    bytes += FileBytes(RowFormat(table.config), table.usage);
  ASSIGN_OR_RETURN(const auto writer,
                   checkpoint.directory().CreatePart(
                       {checkpoint.ref(), summary.part, summary.fold_id},
                       bytes / summary.part_bytes.size()));
  for (uint32_t tag = 0; tag < summary.tables.size(); ++tag) {
    const Manifest::Table& table = summary.tables[tag];
    const uint64_t all_keys = table.usage.rows + table.usage.waiting_keys;
    const uint64_t pieces =
        std::min<uint64_t>(all_keys / most_keys + 1, summary.slots());
    for (uint64_t piece = 0; piece < pieces; ++piece) {
      const KeyRange some = KeyRange::Of(summary.slots(), [&](uint32_t slot) {
        return slot * pieces / summary.slots() == piece;
      });
      RETURN_IF_ERROR(CopyRows(checkpoint, {table.config.name, keys & some},
                               tag, *writer, on_read));
    }
  }
  return writer->Finish(summary.Encode());
}

absl::StatusOr<Manifest> FoldAndPublish(Checkpoint& checkpoint,
                                        uint64_t fold_id,
                                        Checkpoint::OnRead on_read,
                                        uint64_t most_keys) {
  Manifest summary = checkpoint.manifest();
  summary.fold_id = fold_id;
  for (Manifest::Table& table : summary.tables) {
    table.base = {};
    table.whole.assign(summary.slots(), true);
  }
  Manifest folded = summary;
  std::ranges::fill(summary.part_bytes, 0);
  for (; summary.part < folded.part_bytes.size(); ++summary.part) {
    ASSIGN_OR_RETURN(folded.part_bytes[summary.part],
                     FoldPart(checkpoint, summary, on_read, most_keys));
  }
  RETURN_IF_ERROR(
      checkpoint.directory().PublishFolded(checkpoint.ref().name, folded));
  return folded;
}

}  // namespace

absl::StatusOr<Manifest> Fold(Checkpoint& checkpoint,
                              Checkpoint::OnRead on_read, uint64_t most_keys) {
  if (!checkpoint.manifest().is_increment()) return checkpoint.manifest();
  const uint64_t fold_id = RandomId();
  absl::StatusOr<Manifest> folded =
      FoldAndPublish(checkpoint, fold_id, on_read, most_keys);
  if (!folded.ok())
    checkpoint.directory()
        .DiscardFolded(checkpoint.ref(), fold_id)
        .IgnoreError();
  return folded;
}

}  // namespace sherwood
