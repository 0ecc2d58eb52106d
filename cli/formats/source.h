#pragma once

#include "cli/formats/reader.h"

namespace sherwood::formats {

// The files that hold a table's rows. They are read twice, so that a caller can
// know them to be sound before it changes anything.
//
// Bad files and options fail with INVALID_ARGUMENT, naming the file and line.
class Source {
 public:
  using Progress = std::function<void(uint64_t done_bytes, uint64_t bytes)>;
  using PageVisitor = std::function<absl::Status(std::span<const Key> keys,
                                                 std::span<const float> rows)>;

  // Finds the files, and the one way to read them.
  static absl::StatusOr<Source> Open(const SourceOptions& options);

  Format format() const { return reader_.format; }
  const std::string& reading() const { return reader_.reading; }
  void set_dtype(Dtype dtype) { options_.dtype = dtype; }

  absl::StatusOr<Contents> Check(const Progress& progress = nullptr) const;

  // Gives `visit` the rows in order, a few megabytes at a time, and stops with
  // its failure. Fails with ABORTED if the files are not as Check found them.
  absl::Status Load(const Contents& contents, const PageVisitor& visit,
                    const Progress& progress = nullptr) const;

 private:
  InputFile::Meter MeterFor(const Progress& progress) const;
  absl::Status CheckAs(KeyType type, const Progress& progress,
                       Contents& contents) const;

  SourceOptions options_;
  Reader reader_;
};

}  // namespace sherwood::formats
