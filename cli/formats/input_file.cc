#include "cli/formats/input_file.h"

#include <sys/stat.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>

#include "core/status.h"

namespace sherwood::formats {
namespace {

constexpr size_t kInputBufferBytes = 64 << 10;

}  // namespace

absl::StatusOr<InputFile> InputFile::Open(const std::string& path,
                                          Meter meter) {
  if (struct stat about = {};
      stat(path.c_str(), &about) == 0 && !S_ISREG(about.st_mode)) {
    return Invalid(path, S_ISDIR(about.st_mode)
                             ? " is a folder"
                             : " is not a regular file, which import needs "
                               "since it reads its input twice");
  }
  Handle file(gzopen(path.c_str(), "rbe"), gzclose);
  if (file == nullptr)
    return Invalid("cannot read ", path, ": ", std::strerror(errno));
  gzbuffer(file.get(), kInputBufferBytes);
  return InputFile(path, std::move(file), std::move(meter));
}

absl::StatusOr<size_t> InputFile::Read(std::span<char> buffer) {
  const int size = gzread(file_.get(), buffer.data(), buffer.size());
  // Asking for the offset is a system call, too slow to make for every row.
  unmetered_bytes_ += buffer.size();
  if (meter_ && (unmetered_bytes_ >= kInputBufferBytes || size <= 0)) {
    unmetered_bytes_ = 0;
    const uint64_t offset = gzoffset(file_.get());
    meter_(offset - std::exchange(metered_offset_, offset));
  }
  if (size > 0) return size;
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_OK) return 0;
  if (error == Z_ERRNO) return absl::DataLossError(std::strerror(errno));
  return Invalid("the gzip data is ",
                 error == Z_BUF_ERROR ? "cut short" : "damaged");
}

absl::Status InputFile::ReadExactly(std::span<char> buffer) {
  while (!buffer.empty()) {
    ASSIGN_OR_RETURN(const size_t size, Read(buffer));
    if (size == 0) return Invalid("the file is cut short");
    buffer = buffer.subspan(size);
  }
  return absl::OkStatus();
}

}  // namespace sherwood::formats
