#include "cli/formats/row_writer.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/invariant.h"
#include "base/status.h"
#include "cli/formats/frozen_writer.h"
#include "cli/formats/npy_header.h"
#include "cli/formats/output_file.h"
#include "cli/formats/python_writer.h"

namespace sherwood::formats {
namespace {

// A file for each column.
class NpyWriter : public RowWriter {
 public:
  explicit NpyWriter(const Columns& columns)
      : RowWriter(Format::kNpy, columns) {}

  absl::Status Open(const std::string& path, const std::string& keys_path) {
    ASSIGN_OR_RETURN(const Replacement* main, AddFile(path));
    for (const Column& column : columns().Of()) {
      const std::string name = column.name;
      const Replacement* file = main;
      if (name != "weights" && columns().dim > 0) {
        ASSIGN_OR_RETURN(
            file, AddFile(name == "keys" ? keys_path
                                         : PathBeside(path, column.name)));
      }
      ASSIGN_OR_RETURN(outputs_.emplace_back(),
                       OutputFile::Create(*file, Head(column)));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Write(const Page& page) override {
    for (size_t i = 0; const Column& column : columns().Of(page))
      RETURN_IF_ERROR(outputs_[i++]->Append(column.bytes));
    return absl::OkStatus();
  }

  absl::Status Finish(Progress) override {
    for (size_t i = 0; const Column& column : columns().Of())
      RETURN_IF_ERROR(outputs_[i++]->Finish(Head(column)));
    return absl::OkStatus();
  }

  std::string Head(const Column& column) const {
    NpyHeader header = {.type = column.type, .shape = {rows()}};
    if (column.width > 0) header.shape.push_back(column.width);
    return header.Encode();
  }

  std::vector<std::unique_ptr<OutputFile>> outputs_;
};

class TextWriter : public RowWriter {
 public:
  TextWriter(Format format, const Columns& columns)
      : RowWriter(format, columns),
        separator_(format == Format::kCsv   ? ','
                   : format == Format::kTsv ? '\t'
                                            : ' ') {}

  absl::Status Open(const std::string& path) {
    if (separator_ == ' ' && columns().Of().size() > 2) {
      return Invalid(ToString(format()),
                     " has no place for counts, ages or state; ",
                     "export to another format, such as csv or npy");
    }
    ASSIGN_OR_RETURN(const Replacement* file, AddFile(path));
    ASSIGN_OR_RETURN(output_, OutputFile::Create(*file, Head()));
    return absl::OkStatus();
  }

 private:
  absl::Status Write(const Page& page) override {
    const auto& [dim, counts, ages, state_width] = columns();
    text_.clear();
    for (size_t i = 0; i < page.keys.size(); ++i) {
      absl::StrAppend(&text_, page.keys[i]);
      if (counts) absl::StrAppend(&(text_ += separator_), page.counts[i]);
      if (ages) Add(page.ages.subspan(i, 1));
      Add(page.weights.subspan(i * dim, dim));
      Add(page.state.subspan(i * state_width, state_width));
      text_ += '\n';
    }
    return output_->Append(text_);
  }

  absl::Status Finish(Progress) override { return output_->Finish(Head()); }

  // With the fewest digits that read back the same. A whole number gets a
  // point, so that no row can be taken for a header.
  void Add(std::span<const float> values) {
    for (const float value : values) {
      char digits[32];
      char* end = std::to_chars(digits, std::end(digits), value).ptr;
      (text_ += separator_).append(digits, end);
      if (std::none_of(digits, end,
                       [](char c) { return c == '.' || c == 'e'; }))
        text_ += ".0";
    }
  }

  std::string Head() const {
    const auto& [dim, counts, ages, state_width] = columns();
    if (format() == Format::kWord2vec && dim > 0)  // Padded, for any count.
      return absl::StrFormat("%-25s\n", absl::StrCat(rows(), " ", dim));
    if (separator_ == ' ') return "";
    std::string head = "key";
    if (counts) absl::StrAppendFormat(&head, "%ccount", separator_);
    if (ages) absl::StrAppendFormat(&head, "%cage", separator_);
    for (uint32_t i = 0; i < dim; ++i)
      absl::StrAppendFormat(&head, "%cv%d", separator_, i);
    for (uint32_t i = 0; i < state_width; ++i)
      absl::StrAppendFormat(&head, "%cstate_%d", separator_, i);
    return head + "\n";
  }

  const char separator_;
  std::unique_ptr<OutputFile> output_;
  std::string text_;
};

std::filesystem::path ResolvedPath(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(
      std::filesystem::absolute(path, ignored), ignored);
}

}  // namespace

absl::StatusOr<std::unique_ptr<RowWriter>> RowWriter::Create(
    const Location& location, const Columns& columns,
    const Freezing& freezing) {
  const std::optional<Format> format =
      location.format ? location.format : FormatOfName(location.path);
  if (!format) {
    return Invalid("the name ", location.path,
                   " does not end in .npy, .csv, .tsv, .vec, .txt, .parquet, "
                   ".safetensors, .pt or .frozen; pass --format");
  }
  if (format == Format::kPaddle)
    return Invalid("Paddle's checkpoints can be imported, but not exported");
  ASSIGN_OR_RETURN(const std::string keys_path, KeysPath(location, *format));
  if (format == Format::kFrozen)
    return CreateFrozenWriter(location.path, columns, freezing);
  if (freezing.precision.value_or(Precision::kFloat32) != Precision::kFloat32) {
    return Invalid(
        ToString(*format),
        " is written as float32; export to a .frozen file for another --dtype");
  }
  if (NeedsPython(*format))
    return CreatePythonWriter(*format, location.path, columns);
  if (format == Format::kNpy) {
    auto writer = std::make_unique<NpyWriter>(columns);
    RETURN_IF_ERROR(writer->Open(location.path, keys_path));
    return writer;
  }
  auto writer = std::make_unique<TextWriter>(*format, columns);
  RETURN_IF_ERROR(writer->Open(location.path));
  return writer;
}

absl::Status RowWriter::Append(const Page& page) {
  SHERWOOD_INVARIANT(page.weights.size() == page.keys.size() * columns_.dim);
  rows_ += page.keys.size();
  return page.keys.empty() ? absl::OkStatus() : Write(page);
}

absl::Status RowWriter::Commit(RowWriter* companion, Progress progress) {
  std::vector<Replacement*> files;
  for (RowWriter* writer : {this, companion}) {
    if (writer == nullptr) continue;
    RETURN_IF_ERROR(writer->Finish(progress));
    for (const auto& file : writer->files_) files.push_back(file.get());
  }
  return Replacement::Publish(files);
}

std::vector<std::string> RowWriter::paths() const {
  std::vector<std::string> paths;
  paths.reserve(files_.size());
  for (const auto& file : files_) paths.push_back(file->path());
  return paths;
}

absl::StatusOr<const Replacement*> RowWriter::AddFile(const std::string& path) {
  for (const auto& file : files_) {
    if (ResolvedPath(file->path()) == ResolvedPath(path))
      return Invalid("two arrays cannot both go to ", path);
  }
  ASSIGN_OR_RETURN(auto file, Replacement::Create(path));
  return files_.emplace_back(std::move(file)).get();
}

std::string PathBeside(const std::string& path, const char* part) {
  absl::string_view plain = path;
  const bool gzip = absl::ConsumeSuffix(&plain, ".gz");
  std::filesystem::path beside = std::string(plain);
  beside.replace_extension(part + beside.extension().string());
  return beside.string() + (gzip ? ".gz" : "");
}

}  // namespace sherwood::formats
