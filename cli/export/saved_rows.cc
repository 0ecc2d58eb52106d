#include "cli/export/saved_rows.h"

#include <bit>
#include <cstring>

#include "base/status.h"
#include "cli/export/changes.h"
#include "cli/open_checkpoint.h"
#include "cli/progress_bar.h"
#include "cli/saved_row.h"
#include "storage/optimizer/optimizer.h"

namespace sherwood::cli {

formats::Columns ColumnsFor(const TableConfig& config,
                            const ExportOptions& options) {
  const size_t state_width = options.with.contains("state")
                                 ? StateWords(config.optimizer, config.dim)
                                 : 0;
  return {.dim = config.dim,
          .counts = options.with.contains("counts"),
          .ages = options.with.contains("ages"),
          .state_width = static_cast<uint32_t>(state_width)};
}

void StepsToFloats(const TableConfig& config, std::span<float> state) {
  if (!std::holds_alternative<Adam>(config.optimizer)) return;
  const size_t width = StateWords(config.optimizer, config.dim);
  for (size_t at = width - 1; at < state.size(); at += width)
    state[at] = static_cast<float>(std::bit_cast<uint32_t>(state[at]));
}

absl::StatusOr<SavedRows> SavedRows::Open(const Arguments& arguments,
                                          const ExportOptions& options) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenCheckpoint(arguments.checkpoint));
  ASSIGN_OR_RETURN(const Manifest::Table* found,
                   checkpoint.Find(arguments.table));
  const Manifest::Table table = *found;
  SavedRows saved(std::move(checkpoint), table,
                  ColumnsFor(table.config, options));
  if (!options.changes) return saved;
  if (table.base.name.empty()) {
    return Invalid(arguments.checkpoint, " has table '", arguments.table,
                   "' in full, with no base, and --changes needs an increment");
  }
  ASSIGN_OR_RETURN(saved.base_,
                   Checkpoint::Open(saved.checkpoint_.directory(), table.base));
  return saved;
}

absl::Status SavedRows::Read(Visit rows, Visit erased) {
  ProgressBar bar("Exporting");
  uint64_t done = 0;
  const auto visit = [&](const RowsChunk& chunk) {
    if (chunk.key_state != kRows) return absl::OkStatus();
    if (chunk.rows.empty())
      return base_ ? erased({.keys = chunk.keys}) : absl::OkStatus();
    if (!base_) bar.Update(done += chunk.keys.size(), table_.usage.rows);
    return rows(Decode(chunk));
  };
  if (!base_) return checkpoint_.Read({table_.config.name}, visit);
  return ReadChanges(checkpoint_, *base_, table_, visit,
                     std::bind_front(&ProgressBar::Update, &bar));
}

formats::Page SavedRows::Decode(const RowsChunk& chunk) {
  const RowFormat format(table_.config);
  const Manifest& manifest = checkpoint_.manifest();
  const size_t size = chunk.keys.size(), width = columns_.state_width;
  weights_.resize(size * columns_.dim);
  counts_.resize(size);
  ages_.resize(size);
  state_.resize(size * width);
  for (size_t i = 0; i < size; ++i) {
    const std::byte* row = &chunk.rows[i * format.bytes()];
    counts_[i] = SavedMetadata(row).count;
    ages_[i] = SavedAge(manifest, table_, chunk.keys[i], row);
    format.GetWeights(row, &weights_[i * columns_.dim]);
    if (width > 0) {
      std::memcpy(&state_[i * width], row + format.state_offset(),
                  width * sizeof(float));
    }
  }
  StepsToFloats(table_.config, state_);
  return {chunk.keys, weights_, counts_, ages_, state_};
}

}  // namespace sherwood::cli
