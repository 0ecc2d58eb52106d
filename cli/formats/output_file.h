#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cli/formats/replacement.h"

struct gzFile_s;

namespace sherwood::formats {

// Writes a replacement's draft, gzipped if its name is to end in ".gz".
//
// Its head can be written again at the end, once the row count is known. In
// gzip the head is a member of its own, not compressed, so its size holds.
class OutputFile {
 public:
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(
      const Replacement& file, absl::string_view head);

  explicit OutputFile(const Replacement& file) : file_(file) {}
  OutputFile(const OutputFile&) = delete;
  ~OutputFile();

  absl::Status Append(absl::string_view bytes);

  // Replaces the head with another of the same size.
  absl::Status Finish(absl::string_view head);

 private:
  absl::Status OpenStream(const char* gzip_mode);
  absl::Status CloseStream();
  absl::Status WriteHead(absl::string_view head);

  const Replacement& file_;
  int descriptor_ = -1;
  gzFile_s* stream_ = nullptr;
  size_t head_bytes_ = 0;
};

}  // namespace sherwood::formats
