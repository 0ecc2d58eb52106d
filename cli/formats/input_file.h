#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

struct gzFile_s;

namespace sherwood::formats {

// Room for the widest row with Adam's state, at over 300 bytes a number.
inline constexpr size_t kMaxLineBytes = 4 << 20;

// A regular file, unzipped if it is gzip. The bytes that a method returns are
// valid until the next call.
class InputFile {
 public:
  // Is told how many more bytes have been read from the disk.
  using Meter = std::function<void(uint64_t bytes)>;

  static absl::StatusOr<InputFile> Open(const std::string& path,
                                        Meter meter = nullptr);

  // Returns the next `size` bytes, or all that are left, without moving past
  // them.
  absl::StatusOr<absl::string_view> Peek(size_t size);
  // Takes exactly the next `size` bytes.
  absl::StatusOr<absl::string_view> Take(size_t size);
  // Takes the bytes up to one of `ends`, a zero byte or the end of the file.
  absl::StatusOr<absl::string_view> TakeUntil(const char* ends);
  // Moves past `text` if it comes next.
  absl::StatusOr<bool> Skip(absl::string_view text);
  // Fails unless the file ends here. Reading to the end is also what makes zlib
  // compare its checksum.
  absl::Status ExpectEnd();

  uint64_t position() const;
  // In gzip, going back means unzipping from the start again.
  void Seek(uint64_t position);
  bool is_gzip() const;

 private:
  InputFile() = default;

  std::shared_ptr<gzFile_s> file_;
  Meter meter_;
  uint64_t metered_offset_ = 0;
  std::string buffer_;
  size_t start_ = 0;  // Of what has not been taken.
};

// Gives `visit` each line that is not blank, without its LF, CRLF or CR and
// without a byte order mark. It stops at the first failure, its own or
// `visit`'s, and puts the file's name and the line's number before the message.
absl::Status ForEachLine(
    const std::string& path, const InputFile::Meter& meter,
    absl::FunctionRef<absl::Status(absl::string_view)> visit);

}  // namespace sherwood::formats
