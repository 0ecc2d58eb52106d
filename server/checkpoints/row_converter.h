#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "storage/file/file_system.h"
#include "storage/table/row_format.h"

namespace sherwood {

// Turns rows of one table into rows of another, whose width, type or optimizer
// may differ. docs/tables.md has the rules. For one thread.
class RowConverter {
 public:
  // The settings are complete.
  RowConverter(const TableConfig& from, const TableConfig& to);

  // The result lasts as long as `rows` does, until the next call. It refuses a
  // weight that is too large for the new type.
  absl::StatusOr<Bytes> Convert(const RowBatch& rows);

 private:
  void KeepState(const std::byte* from, float* to) const;

  const TableConfig from_;
  const TableConfig to_;
  const RowFormat from_format_;
  const RowFormat to_format_;
  const bool keeps_state_;
  std::vector<float> weights_;
  std::vector<std::byte> converted_;
};

}  // namespace sherwood
