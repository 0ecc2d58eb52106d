#pragma once

#include <optional>
#include <span>
#include <string>

#include "cli/formats/cells.h"
#include "cli/formats/format.h"

namespace sherwood::formats {

// How a text file spells a key and its values.
struct Dialect {
  Format format = Format::kGlove;
  char separator = ' ';  // A space stands for any run of spaces and tabs.
  char decimal_mark = '.';

  bool has_quotes() const { return separator != ' '; }

  void Split(absl::string_view line, Cells& cells) const;
  std::optional<float> ParseValue(absl::string_view cell) const;
};

// The dialect that best explains a file's first lines. `format`, if given, is
// one of the four text formats, and limits the choice.
Dialect DetectDialect(std::span<const std::string> lines,
                      std::optional<Format> format);

// The line that a word2vec or fastText file starts with.
struct Word2vecHeader {
  static std::optional<Word2vecHeader> Parse(absl::string_view line);

  uint64_t rows;
  uint64_t dim;
};

}  // namespace sherwood::formats
