#include <cmath>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "cli/formats/reader.h"
#include "core/half.h"
#include "core/limits.h"
#include "core/settings.h"

namespace sherwood::formats {

absl::Status RowSink::RequireDim(uint64_t dim, const char* origin) {
  if (dim < 1 || dim > kMaxDim)
    return Invalid("a row must have 1 to ", kMaxDim, " values, not ", dim);
  if (contents.dim == 0)
    std::tie(contents.dim, dim_origin) = std::pair(dim, origin);
  if (dim == contents.dim) return absl::OkStatus();
  return Invalid("the width is ", dim, ", but ", dim_origin, " makes it ",
                 contents.dim);
}

absl::Status RowSink::Add(absl::string_view key, std::span<const float> row) {
  RETURN_IF_ERROR(RequireDim(row.size(), "the first row"));
  const Dtype dtype = options.dtype;
  for (size_t i = 0; i < row.size(); ++i) {
    const auto overflows = [&]<typename Half>(Half) {
      return IsInfinite<Half>(RoundToNearest<Half>(row[i]));
    };
    if (std::isnan(row[i])) return Invalid("value ", i + 1, " is NaN");
    if (std::isinf(row[i]) ||
        (BytesOf(dtype) == 2 && WithHalf(dtype, overflows)))
      return Invalid("value ", i + 1, " is infinite as ", ToString(dtype));
  }
  std::optional<Key> id = ParseIntegerKey(key);
  if (contents.key_type == KeyType::kString) {
    contents.words += !id && !IsNumber(absl::StrReplaceAll(key, {{",", ""}}));
    id = KeyOf({key.data(), key.size()});
  } else if (key == "</s>") {  // word2vec adds it even to a vocabulary of ids.
    ++contents.skipped_rows;
    return absl::OkStatus();
  } else if (!id && Matches(key, "[1-9]*([0-9.,])E+[1-9][0-9]")) {
    return Invalid("the key ", Excerpt(key),
                   " has lost digits in a "
                   "spreadsheet; save the file again with the keys as text");
  } else if (!id ||
             (!options.key_type && key[0] == '0' && Matches(key, "0[0-9]*"))) {
    contents.has_other_keys = true;
    return Invalid("the key ", Excerpt(key),
                   id ? " loses its zeros with --key-type integer"
                      : " is not a 64-bit integer");
  }
  if (contents.rows++ == 0) {
    contents.first_key = std::string(key);
    contents.first_row.assign(row.begin(), row.end());
  }
  return visit(*id, row);
}

}  // namespace sherwood::formats
