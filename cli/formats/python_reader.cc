#include <filesystem>
#include <numeric>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "cli/formats/converter.h"
#include "cli/formats/reader.h"

namespace sherwood::formats {
namespace {

absl::StatusOr<uint64_t> ExpectNumber(Converter& converter, const char* word) {
  ASSIGN_OR_RETURN(const std::string text, converter.Expect(word));
  if (uint64_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  return absl::InternalError("the converter has sent no number: " + text);
}

template <typename Items>
absl::Status ReceiveItems(Converter& converter, size_t count, Items& items) {
  items.resize(count);
  return converter.Receive(std::as_writable_bytes(std::span(items)));
}

// A converter that has opened some files, and sends their rows when asked.
struct ConvertedFiles {
  absl::Status operator()(RowSink& sink) const {
    RETURN_IF_ERROR(Within(path, sink.RequireDim(dim, "the file")));
    RETURN_IF_ERROR(converter->Send("read \n"));
    std::vector<uint32_t> lengths;
    std::string keys;
    std::vector<float> weights;
    for (uint64_t index = 0;;) {
      ASSIGN_OR_RETURN(const uint64_t count, ExpectNumber(*converter, "rows"));
      if (count == 0) return absl::OkStatus();
      RETURN_IF_ERROR(ReceiveItems(*converter, count, lengths));
      RETURN_IF_ERROR(ReceiveItems(
          *converter,
          std::accumulate(lengths.begin(), lengths.end(), size_t{0}), keys));
      RETURN_IF_ERROR(ReceiveItems(*converter, count * dim, weights));
      for (size_t i = 0, at = 0; i < count; at += lengths[i++], ++index) {
        const absl::Status added = sink.Add(
            {&keys[at], lengths[i]}, std::span(weights).subspan(i * dim, dim));
        if (!added.ok())
          return Within(absl::StrCat(path, ", index ", index), added);
      }
      if (sink.meter) sink.meter(bytes * count / std::max(rows, count));
    }
  }

  std::string path;
  std::shared_ptr<Converter> converter;
  uint64_t rows = 0;
  uint64_t dim = 0;
  uint64_t bytes = 0;  // On disk.
};

// Returns the file itself, or the files in a folder.
std::vector<std::string> FilesAt(const std::string& path) {
  std::vector<std::string> files;
  std::error_code is_no_folder;
  for (const auto& entry :
       std::filesystem::directory_iterator(path, is_no_folder))
    files.push_back(entry.path());
  if (is_no_folder) files = {path};
  return files;
}

}  // namespace

std::optional<Format> PythonFormatOf(absl::string_view head) {
  if (absl::StartsWith(head, "PAR1\x15")) return Format::kParquet;
  if (head.find({"\0\0\0\0{", 5}) == 4) return Format::kSafetensors;
  const bool is_torch = absl::StartsWith(head, "PK\3\4")
                            ? absl::StrContains(head, "/data.pkl")
                            : absl::StartsWith(head, "\x80\2\x8A\n");
  return is_torch ? std::optional(Format::kTorch) : std::nullopt;
}

bool IsParquetFolder(const std::string& path) {
  return std::ranges::any_of(FilesAt(path), [&](const std::string& file) {
    return file != path && FormatOfName(file) == Format::kParquet;
  });
}

absl::StatusOr<Reader> OpenInPython(Format format,
                                    const SourceOptions& options) {
  ConvertedFiles converted = {options.location.path};
  ASSIGN_OR_RETURN(
      converted.converter,
      Converter::Start(format, {"read", converted.path, options.key_column,
                                options.value_columns, options.tensor}));
  Converter& converter = *converted.converter;
  Reader reader = {.format = format, .files = FilesAt(converted.path)};
  ASSIGN_OR_RETURN(reader.reading, converter.Expect("reading"));
  ASSIGN_OR_RETURN(const std::string key_type, converter.Expect("keys"));
  reader.key_type = key_type == "string" ? KeyType::kString : KeyType::kInteger;
  ASSIGN_OR_RETURN(converted.rows, ExpectNumber(converter, "size"));
  ASSIGN_OR_RETURN(converted.dim, ExpectNumber(converter, "dim"));
  converted.bytes = reader.FileBytes();
  reader.read = std::move(converted);
  return reader;
}

}  // namespace sherwood::formats
