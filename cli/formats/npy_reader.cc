#include "cli/formats/npy_reader.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "absl/strings/match.h"
#include "cli/formats/cells.h"
#include "cli/formats/npy_header.h"
#include "core/status.h"

namespace sherwood::formats {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kMaxKeyCharacters = 64 << 10;

// An open .npy file, seen as rows of elements.
class NpyArray {
 public:
  static absl::StatusOr<NpyArray> Open(const std::string& path,
                                       const InputFile::Meter& meter) {
    ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path, meter));
    NpyArray array(std::move(file));
    RETURN_IF_ERROR(Within(path, array.ReadHeader()));
    return array;
  }

  uint64_t rows() const { return header_.shape[0]; }
  uint64_t columns() const {
    return header_.shape.size() == 2 ? header_.shape[1] : 1;
  }
  std::string Describe() const {
    return absl::StrCat(Excerpt(header_.type), " of shape ",
                        ShapeToString(header_.shape));
  }

  char kind() const { return kind_; }
  size_t size() const { return size_; }  // Characters for strings, or bytes.

  // The next row, in this machine's byte order. Check the type and the number
  // of columns first.
  absl::StatusOr<absl::string_view> ReadRow() {
    row_.resize(columns() * size_ * (kind_ == 'U' ? 4 : 1));
    RETURN_IF_ERROR(file_.ReadExactly(row_));
    if (header_.type[0] == '>' && kind_ != 'S') {
      const size_t word = kind_ == 'U' ? 4 : size_;
      for (size_t at = 0; at < row_.size(); at += word)
        std::reverse(&row_[at], &row_[at + word]);
    }
    return absl::string_view(row_);
  }

  // Reading to the end is also what makes zlib compare its checksum.
  absl::Status ExpectEnd() {
    char spare = 0;
    const absl::StatusOr<size_t> size = file_.Read({&spare, 1});
    return Within(file_.path(), size.value_or(0) == 0
                                    ? size.status()
                                    : Invalid("more data follows the array"));
  }

 private:
  explicit NpyArray(InputFile file) : file_(std::move(file)) {}

  absl::Status ReadHeader() {
    ASSIGN_OR_RETURN(header_, NpyHeader::Read(file_));
    if (header_.shape.empty() || header_.shape.size() > 2)
      return Invalid("an array must have 1 or 2 dimensions, not ", Describe());
    if (header_.fortran_order && rows() > 1 && columns() > 1) {
      return Invalid(
          "the array is in Fortran order; save numpy.ascontiguousarray of it");
    }
    const absl::string_view type = header_.type;
    if (type.size() > 2 && absl::StrContains("<>|=", type[0])) {
      kind_ = type[1];
      size_ = ParseCount(type.substr(2)).value_or(0);
    }
    return absl::OkStatus();
  }

  InputFile file_;
  NpyHeader header_;
  char kind_ = '?';
  size_t size_ = 0;
  std::string row_;
};

absl::Status CheckKeys(const NpyArray& keys) {
  const bool integers = absl::StrContains("iu", keys.kind()) &&
                        std::has_single_bit(keys.size()) && keys.size() <= 8;
  const bool strings = absl::StrContains("SU", keys.kind()) &&
                       keys.size() <= kMaxKeyCharacters && keys.size() > 0;
  if ((integers || strings) && keys.columns() == 1) return absl::OkStatus();
  return Invalid("keys must be one column of integers or strings, not ",
                 keys.Describe());
}

absl::Status CheckValues(const NpyArray& values, RowSink& sink) {
  const size_t size = values.size();
  if (values.kind() != 'f' || (size != 2 && size != 4 && size != 8)) {
    return Invalid("values must be float16, float32 or float64, not ",
                   values.Describe());
  }
  return sink.SettleDim(values.columns(), "the header");
}

template <typename T>
T ElementAt(absl::string_view bytes, size_t index) {
  T element;
  std::memcpy(&element, &bytes[index * sizeof(T)], sizeof(T));
  return element;
}

float WidenHalf(uint16_t bits) {
  const int exponent = bits >> 10 & 0x1f;
  const auto fraction = static_cast<float>(bits & 0x3ff);
  float magnitude = fraction == 0 ? INFINITY : NAN;
  if (exponent == 0) {
    magnitude = fraction * 0x1p-24F;
  } else if (exponent < 0x1f) {
    magnitude =
        (1024 + fraction) * static_cast<float>(1 << exponent) * 0x1p-25F;
  }
  return bits >> 15 ? -magnitude : magnitude;
}

void DecodeValues(absl::string_view bytes, std::span<float> row) {
  if (bytes.size() == row.size_bytes()) {
    std::memcpy(row.data(), bytes.data(), bytes.size());
  } else if (bytes.size() < row.size_bytes()) {
    for (size_t i = 0; i < row.size(); ++i)
      row[i] = WidenHalf(ElementAt<uint16_t>(bytes, i));
  } else {
    for (size_t i = 0; i < row.size(); ++i)
      row[i] = static_cast<float>(ElementAt<double>(bytes, i));
  }
}

void AppendUtf8(uint32_t code, std::string& text) {
  constexpr uint8_t kLeads[] = {0x00, 0xc0, 0xe0, 0xf0};
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text += static_cast<char>(kLeads[more] | code >> 6 * more);
  while (more-- > 0)
    text += static_cast<char>(0x80 | (code >> 6 * more & 0x3f));
}

// Spells the key as a text file would.
void DecodeKey(char kind, absl::string_view bytes, std::string& key) {
  key.clear();
  if (kind == 'S') {
    key.append(bytes.data(), bytes.size());
  } else if (kind == 'U') {
    for (size_t i = 0; i < bytes.size() / 4; ++i)
      AppendUtf8(ElementAt<uint32_t>(bytes, i), key);
  } else {
    const bool negative = kind == 'i' && (bytes.back() & 0x80) != 0;
    uint64_t bits = negative ? UINT64_MAX : 0;
    std::memcpy(&bits, bytes.data(), bytes.size());
    absl::StrAppend(&key, negative ? "-" : "", negative ? -bits : bits);
  }
  key.erase(key.find_last_not_of('\0') + 1);  // NumPy pads strings with zeros.
}

}  // namespace

absl::Status ReadNpy(const std::string& keys_path,
                     const std::string& values_path, RowSink& sink) {
  ASSIGN_OR_RETURN(NpyArray values, NpyArray::Open(values_path, sink.meter()));
  RETURN_IF_ERROR(Within(values_path, CheckValues(values, sink)));
  ASSIGN_OR_RETURN(NpyArray keys, NpyArray::Open(keys_path, sink.meter()));
  RETURN_IF_ERROR(Within(keys_path, CheckKeys(keys)));
  if (keys.rows() != values.rows()) {
    return Invalid(keys_path, " has ", keys.rows(), " keys, but ", values_path,
                   " has ", values.rows(), " rows");
  }

  std::string key;
  std::vector<float> row(sink.dim());
  for (uint64_t index = 0; index < keys.rows(); ++index) {
    const auto in = [index](const std::string& path, const absl::Status& read) {
      return read.ok() ? read
                       : Within(absl::StrCat(path, ", index ", index), read);
    };
    const absl::StatusOr<absl::string_view> key_bytes = keys.ReadRow();
    RETURN_IF_ERROR(in(keys_path, key_bytes.status()));
    const absl::StatusOr<absl::string_view> row_bytes = values.ReadRow();
    RETURN_IF_ERROR(in(values_path, row_bytes.status()));
    DecodeKey(keys.kind(), *key_bytes, key);
    DecodeValues(*row_bytes, row);
    RETURN_IF_ERROR(in(values_path, sink.Add(key, row)));
  }
  RETURN_IF_ERROR(keys.ExpectEnd());
  return values.ExpectEnd();
}

}  // namespace sherwood::formats
