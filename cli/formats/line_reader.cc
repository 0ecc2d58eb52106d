#include "cli/formats/line_reader.h"

#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "core/status.h"

namespace sherwood::formats {
namespace {

class LineReader {
 public:
  explicit LineReader(InputFile file) : file_(std::move(file)) {}

  // False at the end of the file. `line` is valid until the next call.
  absl::StatusOr<bool> Next(absl::string_view& line) {
    ASSIGN_OR_RETURN(const size_t length, BufferLine());
    const absl::string_view rest = absl::string_view(buffer_).substr(start_);
    line = rest.substr(0, length);
    const absl::string_view ending = rest.substr(length, 2);
    if (!ending.empty() && ending[0] == '\0')
      return Invalid(
          "this is not plain text; if it is UTF-16, save it as UTF-8");
    start_ += length + (ending == "\r\n" || ending.empty() ? ending.size() : 1);
    return !rest.empty();
  }

 private:
  static constexpr size_t kChunkBytes = 64 << 10;

  // Reads until the buffer has the next line and the two bytes after it, and
  // returns the line's length. A zero byte also ends a line.
  absl::StatusOr<size_t> BufferLine() {
    for (size_t length = 0;;) {
      length += std::strcspn(&buffer_[start_ + length], "\r\n");
      if (length > kMaxLineBytes)
        return Invalid("the line is over ", kMaxLineBytes, " bytes long");
      if (start_ + length + 2 <= buffer_.size()) return length;
      ASSIGN_OR_RETURN(const size_t added, Refill());
      if (added == 0) return length;
    }
  }

  absl::StatusOr<size_t> Refill() {
    buffer_.erase(0, std::exchange(start_, 0));
    const size_t kept = buffer_.size();
    buffer_.resize(kept + kChunkBytes);
    ASSIGN_OR_RETURN(const size_t added,
                     file_.Read(std::span(buffer_).subspan(kept)));
    buffer_.resize(kept + added);
    return added;
  }

  InputFile file_;
  std::string buffer_;
  size_t start_ = 0;  // Of the next line.
};

}  // namespace

absl::Status ForEachLine(
    const std::string& path, const InputFile::Meter& meter,
    absl::FunctionRef<absl::Status(absl::string_view)> visit) {
  ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path, meter));
  LineReader reader(std::move(file));
  uint64_t number = 1;
  const auto visit_all = [&]() -> absl::Status {
    for (absl::string_view line;; ++number) {
      ASSIGN_OR_RETURN(const bool more, reader.Next(line));
      if (!more) return absl::OkStatus();
      if (number == 1) absl::ConsumePrefix(&line, "\xEF\xBB\xBF");
      if (!absl::StripLeadingAsciiWhitespace(line).empty())
        RETURN_IF_ERROR(visit(line));
    }
  };
  const absl::Status status = visit_all();
  return Within(absl::StrCat(path, ", line ", number), status);
}

std::vector<std::string> FirstLines(const std::string& path, size_t count) {
  std::vector<std::string> lines;
  ForEachLine(path, nullptr, [&](absl::string_view line) {
    lines.emplace_back(line);
    return lines.size() < count ? absl::OkStatus() : absl::CancelledError();
  }).IgnoreError();
  return lines;
}

}  // namespace sherwood::formats
