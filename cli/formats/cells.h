// Reading the cells of a line of text. The locale plays no part.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "sherwood/key.h"

namespace sherwood::formats {

using Cells = std::vector<absl::string_view>;

// Splits at each run of spaces and tabs. Quotes mean nothing.
void SplitAtBlanks(absl::string_view line, Cells& cells);

// Splits at each `separator` outside quotes, trims the cells, and drops empty
// ones from the end. Quotes stay on their cells.
void SplitAt(char separator, absl::string_view line, Cells& cells);

// What is inside a cell's quotes, or all of a cell that has none.
absl::string_view Unquoted(absl::string_view cell);

std::optional<uint64_t> ParseCount(absl::string_view text);

// Unsigned, negative or 0x hexadecimal; or as in "7.0", which is how a data
// frame writes a column that has passed through floats.
std::optional<Key> ParseIntegerKey(absl::string_view text);

// The nearest float, which may be NaN or infinite.
std::optional<float> ParseFloat(absl::string_view text);

// For messages: cut short, and with unprintable bytes escaped.
std::string Excerpt(absl::string_view text);

// `index` counts from 0, and the message from 1.
absl::Status NotANumber(size_t index, absl::string_view cell);

}  // namespace sherwood::formats
