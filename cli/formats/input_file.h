#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"

struct gzFile_s;

namespace sherwood::formats {

// A regular file, read from start to end and unzipped if it is gzip.
class InputFile {
 public:
  // Hears of each further stretch of the file, in bytes as they are on disk.
  using Meter = std::function<void(uint64_t bytes)>;

  static absl::StatusOr<InputFile> Open(const std::string& path,
                                        Meter meter = nullptr);

  // Reads up to 1 GiB. It gives fewer bytes than asked for only at the end of
  // the file, or before a failure that the next call reports.
  absl::StatusOr<size_t> Read(std::span<char> buffer);

  // Fails unless it fills `buffer`.
  absl::Status ReadExactly(std::span<char> buffer);

  const std::string& path() const { return path_; }

 private:
  using Handle = std::unique_ptr<gzFile_s, int (*)(gzFile_s*)>;

  InputFile(std::string path, Handle file, Meter meter)
      : path_(std::move(path)),
        file_(std::move(file)),
        meter_(std::move(meter)) {}

  std::string path_;
  Handle file_;
  Meter meter_;
  uint64_t metered_offset_ = 0;
  uint64_t unmetered_bytes_ = 0;
};

}  // namespace sherwood::formats
