#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/formats/format.h"
#include "sherwood/key.h"

namespace sherwood::formats {

// Writes rows, page by page, so that Source reads back the same bits. Nothing
// appears under the files' names until Commit. After a failure, destroy it.
class RowWriter {
 public:
  // Without a format, the file's name must tell it.
  static absl::StatusOr<std::unique_ptr<RowWriter>> Create(
      const Location& location, uint32_t dim);

  virtual ~RowWriter() = default;

  // `rows` has dim floats for each key.
  absl::Status Append(std::span<const Key> keys, std::span<const float> rows);

  virtual absl::Status Commit() = 0;

  Format format() const { return format_; }
  const std::vector<std::string>& paths() const { return paths_; }
  uint32_t dim() const { return dim_; }
  uint64_t rows() const { return rows_; }  // So far.

 protected:
  RowWriter(Format format, std::vector<std::string> paths, uint32_t dim)
      : format_(format), paths_(std::move(paths)), dim_(dim) {}

 private:
  virtual absl::Status Open() = 0;
  virtual absl::Status Write(std::span<const Key> keys,
                             std::span<const float> rows) = 0;

  const Format format_;
  const std::vector<std::string> paths_;
  const uint32_t dim_;
  uint64_t rows_ = 0;
};

}  // namespace sherwood::formats
