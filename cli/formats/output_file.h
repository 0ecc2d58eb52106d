#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

struct gzFile_s;

namespace sherwood::formats {

// A file that takes its name only when it is whole, and is removed if it never
// is. It is gzipped if that name ends in ".gz".
//
// Its head can be written again at the end, once the row count is known. In
// gzip the head is a member of its own, not compressed, so its size holds.
class OutputFile {
 public:
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(
      const std::string& path, absl::string_view head);

  OutputFile(std::string path, std::string target);
  OutputFile(const OutputFile&) = delete;
  ~OutputFile();

  absl::Status Append(absl::string_view bytes);

  // Replaces the head with another of the same size, and syncs the file.
  absl::Status Finish(absl::string_view head);

  // Puts the finished file in the place of any that has its name.
  absl::Status Publish();
  // Removes that one beforehand.
  absl::Status RemoveOld();

 private:
  absl::Status OpenStream(const char* gzip_mode);
  absl::Status CloseStream();
  absl::Status WriteHead(absl::string_view head);
  absl::Status Check(bool succeeded) const;

  const std::string path_;
  const std::string target_;  // What `path_` is, or links to.
  const std::string temporary_;
  int descriptor_ = -1;
  gzFile_s* stream_ = nullptr;
  size_t head_bytes_ = 0;
};

}  // namespace sherwood::formats
