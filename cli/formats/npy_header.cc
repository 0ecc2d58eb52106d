#include "cli/formats/npy_header.h"

#include <cstring>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "cli/formats/cells.h"

namespace sherwood::formats {
namespace {

constexpr size_t kMaxDictionaryBytes = 64 << 10;

// Returns what follows `name` in a dictionary without quotes or spaces, up to
// `ends`.
absl::string_view Field(absl::string_view dictionary, absl::string_view name,
                        const char* ends) {
  const size_t at = dictionary.find(name);
  if (at == dictionary.npos) return "";
  dictionary.remove_prefix(at + name.size());
  return dictionary.substr(0, dictionary.find_first_of(ends));
}

// Reads {'descr': '<f4', 'fortran_order': False, 'shape': (3, 16), }.
absl::StatusOr<NpyHeader> ParseDictionary(absl::string_view text) {
  absl::Status senseless =
      Invalid("the header makes no sense: ", Excerpt(text));
  // Python 2 put an L after long integers.
  const std::string bare =
      absl::StrReplaceAll(text, {{" ", ""}, {"'", ""}, {"\"", ""}, {"L", ""}});
  const absl::string_view order = Field(bare, "fortran_order:", ",}");
  NpyHeader header = {std::string(Field(bare, "descr:", ",}")),
                      order == "True"};
  if (header.type.starts_with('['))
    return Invalid("this is an array of records; save each field apart");
  if (header.type.empty() || (order != "True" && order != "False"))
    return senseless;
  for (const auto cell : Split(',', Field(bare, "shape:(", ")"))) {
    const std::optional<uint64_t> length = ParseCount(cell);
    if (!length) return senseless;
    header.shape.push_back(*length);
  }
  return header;
}

}  // namespace

absl::StatusOr<NpyHeader> NpyHeader::Read(InputFile& file) {
  ASSIGN_OR_RETURN(absl::string_view bytes, file.Take(kNpyMagic.size()));
  if (bytes != kNpyMagic) return Invalid("this is not a .npy file");
  ASSIGN_OR_RETURN(bytes, file.Take(2));
  const int major = static_cast<uint8_t>(bytes[0]);
  if (major < 1 || major > 3)
    return Invalid("this is version ", major, " of .npy, not 1, 2 or 3");
  ASSIGN_OR_RETURN(bytes, file.Take(major == 1 ? 2 : 4));
  uint32_t size = 0;
  std::memcpy(&size, bytes.data(), bytes.size());
  if (size > kMaxDictionaryBytes)
    return Invalid("the header is over ", kMaxDictionaryBytes, " bytes long");
  ASSIGN_OR_RETURN(bytes, file.Take(size));
  return ParseDictionary(bytes);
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
