#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/owned.h"
#include "base/status.h"

namespace sherwood::frozen {

using File = Owned<FILE, std::fclose>;

// Returns the error in errno, unless a call on a file has `succeeded`.
inline absl::Status CheckIo(bool succeeded) {
  return succeeded ? absl::OkStatus()
                   : absl::ErrnoToStatus(errno, "cannot write it");
}

// A scratch file that is written and then read once. It is removed with this
// object.
class Spool {
 public:
  using Visit = absl::FunctionRef<absl::Status(std::span<const std::byte>)>;

  explicit Spool(std::string path) : path_(std::move(path)) {}
  Spool(const Spool&) = delete;
  ~Spool() { std::remove(path_.c_str()); }

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }

  absl::Status Append(std::span<const std::byte> bytes) {
    if (file_ == nullptr) {
      file_.reset(std::fopen(path_.c_str(), "abe"));
      RETURN_IF_ERROR(CheckIo(file_ != nullptr));
      buffer_.resize(kBufferBytes);
      std::setvbuf(file_.get(), buffer_.data(), _IOFBF, buffer_.size());
    }
    size_ += bytes.size();
    return CheckIo(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) ==
                   bytes.size());
  }

  // Gives up the descriptor and the buffer, while the spool waits to be read.
  absl::Status Close() {
    if (file_ == nullptr) return absl::OkStatus();
    RETURN_IF_ERROR(CheckIo(std::fclose(file_.release()) == 0));
    buffer_ = std::vector<char>();
    return absl::OkStatus();
  }

  // Visits all the bytes, in pieces that are multiples of `unit`, and then
  // removes the file.
  absl::Status Drain(size_t unit, Visit visit) {
    RETURN_IF_ERROR(Close());
    if (size_ == 0) return absl::OkStatus();
    const File file(std::fopen(path_.c_str(), "rbe"));
    RETURN_IF_ERROR(
        CheckIo(file != nullptr && std::remove(path_.c_str()) == 0));
    std::vector<std::byte> piece((kBufferBytes / unit + 1) * unit);
    for (; size_ > 0; size_ -= piece.size()) {
      if (size_ < piece.size()) piece.resize(size_);
      errno = EIO;  // For a file that has lost its end.
      RETURN_IF_ERROR(
          CheckIo(std::fread(piece.data(), piece.size(), 1, file.get()) == 1));
      RETURN_IF_ERROR(visit(piece));
    }
    return absl::OkStatus();
  }

 private:
  static constexpr size_t kBufferBytes = 128 << 10;

  const std::string path_;
  std::vector<char> buffer_;
  File file_;
  uint64_t size_ = 0;
};

}  // namespace sherwood::frozen
