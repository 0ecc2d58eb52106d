#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/formats/columns.h"
#include "cli/formats/format.h"
#include "cli/formats/replacement.h"

namespace sherwood::formats {

// Writes rows, page by page, so that Source reads back the same bits. Nothing
// appears under the files' names until Commit. After a failure, destroy it.
class RowWriter {
 public:
  // Without a format, the file's name must tell it.
  static absl::StatusOr<std::unique_ptr<RowWriter>> Create(
      const Location& location, const Columns& columns);

  virtual ~RowWriter() = default;

  absl::Status Append(const Page& page);

  // Publishes its files, together with those of `companion`.
  absl::Status Commit(RowWriter* companion = nullptr);

  Format format() const { return format_; }
  const Columns& columns() const { return columns_; }
  std::vector<std::string> paths() const;
  uint64_t rows() const { return rows_; }  // So far.

 protected:
  RowWriter(Format format, const Columns& columns)
      : format_(format), columns_(columns) {}

  // The first file is the main one.
  absl::StatusOr<const Replacement*> AddFile(const std::string& path);

 private:
  virtual absl::Status Write(const Page& page) = 0;
  virtual absl::Status Finish() = 0;

  const Format format_;
  const Columns columns_;
  std::vector<std::unique_ptr<Replacement>> files_;
  uint64_t rows_ = 0;
};

// As in "a.erased.csv.gz", for "a.csv.gz" and "erased".
std::string PathBeside(const std::string& path, const char* part);

}  // namespace sherwood::formats
