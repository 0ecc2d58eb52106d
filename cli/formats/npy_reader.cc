// NumPy: an array of N integers or strings, and one of N rows of floats.

#include <algorithm>
#include <bit>
#include <cstring>
#include <filesystem>

#include "absl/strings/match.h"
#include "base/status.h"
#include "cli/formats/npy_header.h"
#include "cli/formats/reader.h"
#include "core/half.h"

namespace sherwood::formats {
namespace {

static_assert(std::endian::native == std::endian::little);

// An open .npy file, seen as rows of elements.
struct NpyArray {
  static absl::StatusOr<NpyArray> Open(const std::string& path,
                                       const InputFile::Meter& meter) {
    ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path, meter));
    const absl::StatusOr<NpyHeader> header = NpyHeader::Read(file);
    RETURN_IF_ERROR(Within(path, header.status()));
    const auto& [type, fortran_order, shape] = *header;
    NpyArray array = {
        file, file.position(),
        absl::StrCat(Excerpt(type), " of shape ", ShapeToString(shape))};
    if (shape.empty() || shape.size() > 2)
      return Invalid(path, ": an array must have 1 or 2 dimensions, not ",
                     array.description);
    array.rows = shape[0];
    array.columns = shape.size() == 2 ? shape[1] : 1;
    array.by_column = fortran_order && array.columns > 1;
    if (type.size() > 2 && absl::StrContains("<>|=", type[0])) {
      array.kind = type[1];
      array.size =
          ParseCount(type.substr(2)).value_or(0) * (type[1] == 'U' ? 4 : 1);
      array.big_endian = type[0] == '>' && type[1] != 'S';
    }
    return array;
  }

  // Returns a row in this machine's byte order. Call it for each index in turn.
  absl::StatusOr<absl::string_view> ReadRow(uint64_t index) {
    const size_t row_bytes = columns * size;
    const size_t block_rows = (by_column ? 64 << 20 : 1 << 20) / row_bytes;
    if (index % block_rows == 0)
      RETURN_IF_ERROR(ReadBlock(index, std::min(block_rows, rows - index)));
    return absl::string_view(block).substr(index % block_rows * row_bytes,
                                           row_bytes);
  }

  absl::Status ReadBlock(uint64_t first, size_t count) {
    if (by_column && count < rows && file.is_gzip())
      return Invalid("an array this large in Fortran order must be unzipped");
    block.resize(count * columns * size);
    // A row is in one piece, or else has a piece in each column's stretch.
    const size_t pieces = by_column ? columns : 1;
    const size_t bytes = columns * size / pieces;
    for (size_t piece = 0; piece < pieces; ++piece) {
      file.Seek(start + (piece * rows + first) * bytes);
      ASSIGN_OR_RETURN(const absl::string_view data, file.Take(count * bytes));
      for (size_t i = 0; i < count; ++i)
        std::memcpy(&block[(i * pieces + piece) * bytes], &data[i * bytes],
                    bytes);
    }
    const size_t word = kind == 'U' ? 4 : size;
    for (size_t at = 0; big_endian && at < block.size(); at += word)
      std::reverse(&block[at], &block[at + word]);
    return absl::OkStatus();
  }

  InputFile file;
  uint64_t start;  // Of the elements, in the file.
  std::string description;
  uint64_t rows = 0, columns = 0;
  char kind = '?';
  size_t size = 0;  // Of an element, in bytes.
  bool by_column = false, big_endian = false;
  std::string block;
};

absl::StatusOr<KeyType> TypeOfKeys(const NpyArray& keys) {
  if (keys.columns == 1 && keys.size > 0 && keys.size <= 256 << 10) {
    if (absl::StrContains("SU", keys.kind)) return KeyType::kString;
    if (absl::StrContains("iu", keys.kind) && 8 % keys.size == 0)
      return KeyType::kInteger;
  }
  return Invalid("keys must be one column of integers or strings, not ",
                 keys.description);
}

template <typename T>
T ElementAt(absl::string_view bytes, size_t index) {
  T element;
  std::memcpy(&element, &bytes[index * sizeof(T)], sizeof(T));
  return element;
}

float FloatAt(absl::string_view bytes, size_t size, size_t index) {
  if (size == 2) return Float16::Widen(ElementAt<uint16_t>(bytes, index));
  if (size == 4) return ElementAt<float>(bytes, index);
  return static_cast<float>(ElementAt<double>(bytes, index));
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

// With no `keys_path`, the rows are numbered from 0.
absl::Status ReadNpy(const std::string& keys_path, const std::string& path,
                     RowSink& sink) {
  ASSIGN_OR_RETURN(NpyArray values, NpyArray::Open(path, sink.meter));
  if (values.kind != 'f' ||
      (values.size != 2 && values.size != 4 && values.size != 8))
    return Invalid(path, ": values must be float16, float32 or float64, not ",
                   values.description);
  RETURN_IF_ERROR(Within(path, sink.RequireDim(values.columns, "the header")));
  std::optional<NpyArray> keys;
  if (!keys_path.empty()) {
    ASSIGN_OR_RETURN(NpyArray array, NpyArray::Open(keys_path, sink.meter));
    RETURN_IF_ERROR(Within(keys_path, TypeOfKeys(array).status()));
    if (array.rows != values.rows)
      return Invalid(keys_path, " has ", array.rows, " keys, but ", path,
                     " has ", values.rows, " rows");
    keys.emplace(std::move(array));
  }

  std::string key;
  std::vector<float> row(values.columns);
  for (uint64_t index = 0; index < values.rows; ++index) {
    if (keys) {
      const absl::StatusOr<absl::string_view> key_bytes = keys->ReadRow(index);
      RETURN_IF_ERROR(Within(keys_path, key_bytes.status()));
      DecodeKey(keys->kind, *key_bytes, key);
    } else {
      key = absl::StrCat(index);
    }
    const absl::StatusOr<absl::string_view> bytes = values.ReadRow(index);
    RETURN_IF_ERROR(Within(path, bytes.status()));
    for (size_t i = 0; i < row.size(); ++i)
      row[i] = FloatAt(*bytes, values.size, i);
    if (const absl::Status added = sink.Add(key, row); !added.ok())
      return Within(absl::StrCat(path, ", index ", index), added);
  }
  if (keys) RETURN_IF_ERROR(Within(keys_path, keys->file.ExpectEnd()));
  return Within(path, values.file.ExpectEnd());
}

}  // namespace

absl::StatusOr<Reader> OpenNpy(const SourceOptions& options) {
  const Location& location = options.location;
  const std::string& path = location.path;
  if (options.key_column == "none") {
    if (!location.keys_path.empty())
      return Invalid("pass --keys or --key-column none, but not both");
    return Reader{Format::kNpy,
                  "NumPy, with row numbers as keys",
                  std::bind_front(ReadNpy, "", path),
                  {path},
                  KeyType::kInteger};
  }
  ASSIGN_OR_RETURN(const std::string keys_path,
                   KeysPath(location, Format::kNpy));
  if (std::error_code ignored; !std::filesystem::exists(keys_path, ignored))
    return Invalid("there is no ", keys_path,
                   "; pass --keys with the file of keys that goes with ", path,
                   ", or --key-column none to number the rows from 0");
  ASSIGN_OR_RETURN(const NpyArray keys, NpyArray::Open(keys_path, nullptr));
  const absl::StatusOr<KeyType> key_type = TypeOfKeys(keys);
  RETURN_IF_ERROR(Within(keys_path, key_type.status()));
  return Reader{Format::kNpy,
                "NumPy, with the keys in " + keys_path,
                std::bind_front(ReadNpy, keys_path, path),
                {keys_path, path},
                *key_type};
}

}  // namespace sherwood::formats
