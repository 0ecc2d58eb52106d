#pragma once

#include <functional>
#include <string>

#include "cli/export_command.h"
#include "cli/formats/columns.h"
#include "storage/checkpoint/checkpoint.h"

namespace sherwood::cli {

// Returns the columns that `options` asks for, of a table with these settings.
formats::Columns ColumnsFor(const TableConfig& config,
                            const ExportOptions& options);

// Converts Adam's count of steps, which is stored as the bits of an integer, to
// a float.
void StepsToFloats(const TableConfig& config, std::span<float> state);

// Reads what an export wants of one table in a checkpoint.
class SavedRows {
 public:
  using Visit = absl::FunctionRef<absl::Status(const formats::Page&)>;

  static absl::StatusOr<SavedRows> Open(const Arguments& arguments,
                                        const ExportOptions& options);

  uint64_t checkpoint_id() const { return checkpoint_.ref().id; }
  const TableConfig& config() const { return table_.config; }
  const formats::Columns& columns() const { return columns_; }

  // `erased` gets keys alone, and only for --changes. Both may get empty pages.
  absl::Status Read(Visit rows, Visit erased);

 private:
  SavedRows(Checkpoint checkpoint, Manifest::Table table,
            const formats::Columns& columns)
      : checkpoint_(std::move(checkpoint)),
        table_(std::move(table)),
        columns_(columns) {}

  formats::Page Decode(const RowsChunk& chunk);

  Checkpoint checkpoint_;
  std::optional<Checkpoint> base_;  // For --changes.
  Manifest::Table table_;
  formats::Columns columns_;
  std::vector<float> weights_, ages_, state_;
  std::vector<uint32_t> counts_;
};

}  // namespace sherwood::cli
