#include "cli/formats/input_file.h"

#include <sys/stat.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace sherwood::formats {

absl::StatusOr<InputFile> InputFile::Open(const std::string& path,
                                          Meter meter) {
  if (struct stat about = {};
      stat(path.c_str(), &about) == 0 && !S_ISREG(about.st_mode))
    return Invalid(path, " is not a regular file, which import reads twice");
  InputFile input;
  input.file_.reset(gzopen(path.c_str(), "rbe"), gzclose);
  if (input.file_ == nullptr)
    return Invalid("cannot read ", path, ": ", std::strerror(errno));
  input.meter_ = std::move(meter);
  return input;
}

absl::StatusOr<absl::string_view> InputFile::Peek(size_t size) {
  constexpr size_t kLeastRead = 16 << 10;
  while (buffer_.size() - start_ < size) {
    buffer_.erase(0, std::exchange(start_, 0));
    const size_t kept = buffer_.size();
    buffer_.resize(std::max(size, kept + kLeastRead));
    const int read = gzread(file_.get(), &buffer_[kept], buffer_.size() - kept);
    buffer_.resize(kept + std::max(read, 0));
    const uint64_t offset = gzoffset(file_.get());
    if (meter_) meter_(offset - std::exchange(metered_offset_, offset));
    // Even after a read that gave bytes: zlib 1.3.2 forgets at the next.
    int error = Z_OK;
    gzerror(file_.get(), &error);
    if (error == Z_OK && read > 0) continue;
    // That version also takes an archive of under 4 bytes for a plain file.
    if (error == Z_OK && offset < 4 && buffer_.starts_with("\x1f\x8b"))
      error = Z_BUF_ERROR;
    if (error == Z_OK) break;
    if (error == Z_ERRNO) return absl::DataLossError(std::strerror(errno));
    return Invalid("the gzip data is ",
                   error == Z_BUF_ERROR ? "cut short" : "damaged");
  }
  return absl::string_view(buffer_).substr(start_, size);
}

absl::StatusOr<absl::string_view> InputFile::Take(size_t size) {
  ASSIGN_OR_RETURN(const absl::string_view bytes, Peek(size));
  if (bytes.size() < size) return Invalid("the file is cut short");
  start_ += size;
  return bytes;
}

absl::StatusOr<absl::string_view> InputFile::TakeUntil(const char* ends) {
  for (size_t length = 0;;) {
    length += std::strcspn(&buffer_[start_ + length], ends);
    if (length > kMaxLineBytes)
      return Invalid("the line is over ", kMaxLineBytes, " bytes long");
    if (start_ + length < buffer_.size()) return Take(length);
    ASSIGN_OR_RETURN(const absl::string_view more, Peek(length + 1));
    if (more.size() == length) return Take(length);
  }
}

absl::StatusOr<bool> InputFile::Skip(absl::string_view text) {
  ASSIGN_OR_RETURN(const absl::string_view next, Peek(text.size()));
  if (next == text) start_ += text.size();
  return next == text;
}

absl::Status InputFile::ExpectEnd() {
  ASSIGN_OR_RETURN(const absl::string_view rest, Peek(1));
  return rest.empty() ? absl::OkStatus()
                      : Invalid("more data follows the last row");
}

uint64_t InputFile::position() const {
  return gztell(file_.get()) - (buffer_.size() - start_);
}

void InputFile::Seek(uint64_t to) {
  if (to == position()) return;
  gzseek(file_.get(), static_cast<z_off_t>(to), SEEK_SET);
  metered_offset_ = gzoffset(file_.get());
  start_ = buffer_.size();
}

bool InputFile::is_gzip() const { return gzdirect(file_.get()) == 0; }

absl::Status ForEachLine(
    const std::string& path, const InputFile::Meter& meter,
    absl::FunctionRef<absl::Status(absl::string_view)> visit) {
  ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path, meter));
  uint64_t number = 1;
  const auto visit_all = [&]() -> absl::Status {
    RETURN_IF_ERROR(file.Skip("\xEF\xBB\xBF").status());
    for (std::string line;; ++number) {
      ASSIGN_OR_RETURN(absl::string_view bytes, file.TakeUntil("\r\n"));
      line.assign(bytes.data(), bytes.size());
      ASSIGN_OR_RETURN(bytes, file.Peek(2));
      if (!bytes.empty() && bytes[0] == '\0')
        return Invalid(
            "this is not plain text; if it is UTF-16, save it as UTF-8");
      if (!absl::StripLeadingAsciiWhitespace(line).empty())
        RETURN_IF_ERROR(visit(line));
      if (bytes.empty()) return absl::OkStatus();
      RETURN_IF_ERROR(file.Take(bytes == "\r\n" ? 2 : 1).status());
    }
  };
  const absl::Status status = visit_all();
  return Within(absl::StrCat(path, ", line ", number), status);
}

}  // namespace sherwood::formats
