#include "cli/formats/npy_header.h"

#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cli/formats/cells.h"
#include "core/status.h"

namespace sherwood::formats {
namespace {

constexpr size_t kMaxDictionaryBytes = 64 << 10;

// Reads {'descr': '<f4', 'fortran_order': False, 'shape': (3, 16), }.
class DictionaryParser {
 public:
  explicit DictionaryParser(absl::string_view text) : rest_(text) {}

  absl::StatusOr<NpyHeader> Parse() && {
    std::set<std::string> names;
    if (!Take("{")) return Unexpected();
    while (!Take("}")) {
      std::string name;
      if (!TakeString(name) || !Take(":")) return Unexpected();
      if (name == "descr" && Take("["))
        return Invalid("this is an array of records; save each field apart");
      if (!TakeValueOf(name)) return Unexpected();
      names.insert(name);
      Take(",");
    }
    if (names.size() < 3)
      return Invalid("the header lacks descr, fortran_order or shape");
    return std::move(header_);
  }

 private:
  absl::Status Unexpected() const {
    return Invalid("the header makes no sense from ", Excerpt(rest_));
  }

  bool Take(absl::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  std::optional<absl::string_view> TakeBetween(const char* open,
                                               const char* close) {
    if (!Take(open)) return std::nullopt;
    const size_t end = rest_.find(close);
    if (end == absl::string_view::npos) return std::nullopt;
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  bool TakeString(std::string& text) {
    std::optional<absl::string_view> inside = TakeBetween("'", "'");
    if (!inside) inside = TakeBetween("\"", "\"");
    if (inside) text = std::string(*inside);
    return inside.has_value();
  }

  bool TakeShape() {
    const std::optional<absl::string_view> tuple = TakeBetween("(", ")");
    if (!tuple) return false;
    header_.shape.clear();
    for (const absl::string_view item :
         absl::StrSplit(*tuple, absl::ByAnyChar(", "), absl::SkipEmpty())) {
      // Python 2 put an L after long integers.
      const auto length = ParseCount(absl::StripSuffix(item, "L"));
      if (!length) return false;
      header_.shape.push_back(*length);
    }
    return true;
  }

  bool TakeValueOf(const std::string& name) {
    if (name == "descr") return TakeString(header_.type);
    if (name == "shape") return TakeShape();
    if (name != "fortran_order") return false;
    header_.fortran_order = Take("True");
    return header_.fortran_order || Take("False");
  }

  absl::string_view rest_;
  NpyHeader header_;
};

absl::StatusOr<std::string> ReadString(InputFile& file, size_t size) {
  std::string bytes(size, '\0');
  RETURN_IF_ERROR(file.ReadExactly(bytes));
  return bytes;
}

}  // namespace

absl::StatusOr<NpyHeader> NpyHeader::Read(InputFile& file) {
  ASSIGN_OR_RETURN(const std::string magic, ReadString(file, kNpyMagic.size()));
  if (magic != kNpyMagic) return Invalid("this is not a .npy file");
  ASSIGN_OR_RETURN(const std::string version, ReadString(file, 2));
  const int major = static_cast<uint8_t>(version[0]);
  if (major < 1 || major > 3)
    return Invalid("this is version ", major, " of .npy, not 1, 2 or 3");

  ASSIGN_OR_RETURN(const std::string length,
                   ReadString(file, major == 1 ? 2 : 4));
  size_t size = 0;
  for (size_t i = 0; i < length.size(); ++i)
    size |= size_t{static_cast<uint8_t>(length[i])} << 8 * i;
  if (size > kMaxDictionaryBytes)
    return Invalid("the header is over ", kMaxDictionaryBytes, " bytes long");
  ASSIGN_OR_RETURN(const std::string dictionary, ReadString(file, size));
  return DictionaryParser(dictionary).Parse();
}

std::string NpyHeader::Encode() const {
  constexpr int kPaddedBytes = 128 - 10;
  const std::string dictionary = absl::StrFormat(
      "{'descr': '%s', 'fortran_order': %s, 'shape': %s, }", type,
      fortran_order ? "True" : "False", ShapeToString(shape));
  return absl::StrFormat("%s%c%c%c%c%-*s\n", kNpyMagic, 1, 0, kPaddedBytes, 0,
                         kPaddedBytes - 1, dictionary);
}

std::string ShapeToString(const std::vector<uint64_t>& shape) {
  return absl::StrCat("(", absl::StrJoin(shape, ", "),
                      shape.size() == 1 ? ",)" : ")");
}

}  // namespace sherwood::formats
