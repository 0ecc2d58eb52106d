#include <filesystem>

#include "base/status.h"
#include "cli/formats/reader.h"
#include "core/weight_codec.h"
#include "sherwood/frozen_table.h"

namespace sherwood::formats {
namespace {

// To an import, a damaged file or a later format is bad input like any other.
template <typename T>
absl::StatusOr<T> AsInput(absl::StatusOr<T> result) {
  return result.ok() ? std::move(result) : Invalid(result.status().message());
}

absl::Status ReadFrozen(const FrozenTable& table, const std::string& path,
                        RowSink& sink) {
  RETURN_IF_ERROR(Within(path, sink.RequireDim(table.dim(), "the header")));
  std::error_code ignored;
  const uint64_t bytes = std::filesystem::file_size(path, ignored);
  std::vector<float> row(table.dim());
  Key key = 0;
  for (FrozenTable::Cursor cursor;;) {
    ASSIGN_OR_RETURN(const size_t count,
                     AsInput(table.Read(cursor, {&key, 1}, row)));
    if (count == 0) return absl::OkStatus();
    if (absl::Status added = sink.Add(absl::AlphaNum(key).Piece(), row);
        !added.ok())
      return Within(absl::StrCat(path, ", key ", key), added);
    if (sink.meter) sink.meter(bytes / std::max<uint64_t>(table.rows(), 1));
  }
}

}  // namespace

absl::StatusOr<Reader> OpenFrozen(const SourceOptions& options) {
  const std::string& path = options.location.path;
  ASSIGN_OR_RETURN(const FrozenTable table, AsInput(FrozenTable::Open(path)));
  return Reader{.format = Format::kFrozen,
                .reading = absl::StrCat("a frozen table of ",
                                        ToString(table.precision())),
                .read = std::bind_front(ReadFrozen, table, path),
                .files = {path},
                .key_type = KeyType::kInteger};
}

}  // namespace sherwood::formats
