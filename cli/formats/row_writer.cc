#include "cli/formats/row_writer.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "cli/formats/npy_header.h"
#include "cli/formats/output_file.h"
#include "core/invariant.h"
#include "core/status.h"

namespace sherwood::formats {
namespace {

template <typename T>
absl::string_view BytesOf(std::span<const T> items) {
  return {reinterpret_cast<const char*>(items.data()), items.size_bytes()};
}

class NpyWriter : public RowWriter {
 public:
  NpyWriter(const std::string& values_path, const std::string& keys_path,
            uint32_t dim)
      : RowWriter(Format::kNpy, {values_path, keys_path}, dim) {}

  absl::Status Commit() override {
    RETURN_IF_ERROR(values_->Finish(ValuesHead()));
    RETURN_IF_ERROR(keys_->Finish(KeysHead()));
    // In this order, so that no crash leaves new values beside old keys.
    RETURN_IF_ERROR(keys_->RemoveOld());
    RETURN_IF_ERROR(values_->Publish());
    return keys_->Publish();
  }

 private:
  absl::Status Open() override {
    const auto resolved = [](const std::string& path) {
      std::error_code ignored;
      return std::filesystem::weakly_canonical(
          std::filesystem::absolute(path, ignored), ignored);
    };
    ASSIGN_OR_RETURN(values_, OutputFile::Create(paths()[0], ValuesHead()));
    ASSIGN_OR_RETURN(keys_, OutputFile::Create(paths()[1], KeysHead()));
    if (resolved(paths()[0]) != resolved(paths()[1])) return absl::OkStatus();
    return Invalid("keys and values cannot both go to ", paths()[0]);
  }

  absl::Status Write(std::span<const Key> keys,
                     std::span<const float> rows) override {
    RETURN_IF_ERROR(keys_->Append(BytesOf(keys)));
    return values_->Append(BytesOf(rows));
  }

  std::string KeysHead() const {
    return NpyHeader{.type = "<u8", .shape = {rows()}}.Encode();
  }
  std::string ValuesHead() const {
    return NpyHeader{.type = "<f4", .shape = {rows(), dim()}}.Encode();
  }

  std::unique_ptr<OutputFile> keys_, values_;
};

// The fewest digits that read back the same. A whole number gets a point, so
// that no row can be taken for a header.
void AppendValue(float value, std::string& text) {
  char digits[32];
  char* end = std::to_chars(digits, std::end(digits), value).ptr;
  text.append(digits, end);
  if (std::none_of(digits, end, [](char c) { return c == '.' || c == 'e'; }))
    text += ".0";
}

class TextWriter : public RowWriter {
 public:
  TextWriter(Format format, const std::string& path, uint32_t dim)
      : RowWriter(format, {path}, dim) {}

  absl::Status Commit() override {
    RETURN_IF_ERROR(file_->Finish(Head()));
    return file_->Publish();
  }

 private:
  absl::Status Open() override {
    ASSIGN_OR_RETURN(file_, OutputFile::Create(paths()[0], Head()));
    return absl::OkStatus();
  }

  absl::Status Write(std::span<const Key> keys,
                     std::span<const float> rows) override {
    const char separator = Separator();
    text_.clear();
    for (size_t i = 0; i < keys.size(); ++i) {
      absl::StrAppend(&text_, keys[i]);
      for (const float value : rows.subspan(i * dim(), dim())) {
        text_ += separator;
        AppendValue(value, text_);
      }
      text_ += '\n';
    }
    return file_->Append(text_);
  }

  char Separator() const {
    if (format() == Format::kCsv) return ',';
    return format() == Format::kTsv ? '\t' : ' ';
  }

  std::string Head() const {
    if (format() == Format::kGlove) return "";
    if (format() == Format::kWord2vec)  // Padded, to have room for any count.
      return absl::StrFormat("%-25s\n", absl::StrCat(rows(), " ", dim()));
    std::string head = "key";
    for (uint32_t column = 0; column < dim(); ++column)
      absl::StrAppendFormat(&head, "%cv%d", Separator(), column);
    return head + "\n";
  }

  std::unique_ptr<OutputFile> file_;
  std::string text_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RowWriter>> RowWriter::Create(
    const Location& location, uint32_t dim) {
  const std::optional<Format> format =
      location.format ? location.format : FormatOfName(location.path);
  if (!format) {
    return Invalid("the name ", location.path,
                   " does not end in .npy, .csv, .tsv, .vec or .txt; pass "
                   "--format");
  }
  if (format == Format::kPaddle)
    return Invalid("Paddle's checkpoints can be imported, but not exported");
  ASSIGN_OR_RETURN(const std::string keys_path, KeysPath(location, *format));
  std::unique_ptr<RowWriter> writer;
  if (format == Format::kNpy) {
    writer = std::make_unique<NpyWriter>(location.path, keys_path, dim);
  } else {
    writer = std::make_unique<TextWriter>(*format, location.path, dim);
  }
  RETURN_IF_ERROR(writer->Open());
  return writer;
}

absl::Status RowWriter::Append(std::span<const Key> keys,
                               std::span<const float> rows) {
  SHERWOOD_INVARIANT(rows.size() == keys.size() * dim_);
  rows_ += keys.size();
  return Write(keys, rows);
}

}  // namespace sherwood::formats
