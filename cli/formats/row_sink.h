#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cli/formats/input_file.h"

namespace sherwood::formats {

// Takes what a reader finds, and holds every format to the same rules: rows are
// finite, and all of one width.
class RowSink {
 public:
  // Keys are still text here, since only the whole file tells how to read them.
  using Visitor = std::function<absl::Status(absl::string_view key,
                                             std::span<const float> row)>;

  // `dim` is 0 if the file is to tell.
  RowSink(uint32_t dim, Visitor visit, InputFile::Meter meter = nullptr)
      : dim_(dim), visit_(std::move(visit)), meter_(std::move(meter)) {}

  // Sets the width, or checks it if it is set. `origin` is as in "the header".
  absl::Status SettleDim(uint64_t dim, const char* origin);

  absl::Status Add(absl::string_view key, std::span<const float> row);

  // For a row that the file marks as meaningless.
  void Skip() { ++skipped_rows_; }

  uint32_t dim() const { return dim_; }
  uint64_t rows() const { return rows_; }
  uint64_t skipped_rows() const { return skipped_rows_; }
  const InputFile::Meter& meter() const { return meter_; }

 private:
  uint32_t dim_;
  const char* dim_origin_ = "--dim";
  Visitor visit_;
  InputFile::Meter meter_;
  uint64_t rows_ = 0;
  uint64_t skipped_rows_ = 0;
};

}  // namespace sherwood::formats
