#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cli/formats/columns.h"
#include "cli/formats/format.h"
#include "cli/formats/replacement.h"
#include "sherwood/dtype.h"
#include "sherwood/precision.h"

namespace sherwood::formats {

// What a frozen table needs to know beyond its columns.
struct Freezing {
  std::string table;
  Dtype dtype = Dtype::kFloat32;       // The table's own.
  std::optional<Precision> precision;  // From --dtype.
};

// Writes rows, page by page, so that Source reads back the same bits. Nothing
// appears under the files' names until Commit. After a failure, destroy it.
class RowWriter {
 public:
  using Progress = absl::FunctionRef<void(uint64_t done, uint64_t total)>;

  // Without a format, the file's name must tell it.
  static absl::StatusOr<std::unique_ptr<RowWriter>> Create(
      const Location& location, const Columns& columns,
      const Freezing& freezing = {});

  virtual ~RowWriter() = default;

  absl::Status Append(const Page& page);

  // Publishes its files, together with those of `companion`. `progress` is told
  // of the work that a format leaves for the end.
  absl::Status Commit(
      RowWriter* companion = nullptr,
      Progress progress = [](uint64_t, uint64_t) {});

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
  virtual absl::Status Finish(Progress progress) = 0;

  const Format format_;
  const Columns columns_;
  std::vector<std::unique_ptr<Replacement>> files_;
  uint64_t rows_ = 0;
};

// Returns a path such as "a.erased.csv.gz", for "a.csv.gz" and "erased".
std::string PathBeside(const std::string& path, const char* part);

}  // namespace sherwood::formats
