#include "cli/formats/format.h"

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace sherwood::formats {

absl::StatusOr<std::string> KeysPath(const Location& location, Format format) {
  if (format != Format::kNpy) {
    if (location.keys_path.empty()) return "";
    return Invalid("--keys applies to npy, not to ", ToString(format));
  }
  if (!location.keys_path.empty()) return location.keys_path;
  absl::string_view stem = location.path;
  const bool gzip = absl::ConsumeSuffix(&stem, ".gz");
  absl::ConsumeSuffix(&stem, ".npy");
  return absl::StrCat(stem, ".keys.npy", gzip ? ".gz" : "");
}

std::optional<Format> FormatOfName(const std::string& path) {
  const auto has = [name = absl::StripSuffix(path, ".gz")](const char* end) {
    return absl::EndsWithIgnoreCase(name, end);
  };
  if (has(".npy")) return Format::kNpy;
  if (has(".vec") || has(".txt")) return Format::kWord2vec;
  if (has(".csv")) return Format::kCsv;
  if (has(".tsv")) return Format::kTsv;
  if (has(".parquet") || has(".pq")) return Format::kParquet;
  if (has(".safetensors")) return Format::kSafetensors;
  if (has(".pt") || has(".pth")) return Format::kTorch;
  if (has(".frozen")) return Format::kFrozen;
  return std::nullopt;
}

}  // namespace sherwood::formats
