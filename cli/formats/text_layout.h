#pragma once

#include "cli/formats/reader.h"

namespace sherwood::formats {

// Where the keys and the values are in a text file. Columns count from 0.
struct TextLayout {
  // Finds the only layout that fits a file's first `lines` and the options, or
  // else fails and names the flag that would decide between them.
  absl::Status Find(std::span<const std::string> lines,
                    const SourceOptions& options);

  Format format() const;
  std::string ToString() const;

  char separator = ' ';    // As for Split.
  size_t lines_above = 0;  // Comments, titles and the header.
  std::vector<std::string> headings;
  size_t columns = 0;
  std::optional<size_t> key = 0;  // Without one, rows are numbered from 0.
  size_t first_value = 1, values = 0;
};

}  // namespace sherwood::formats
