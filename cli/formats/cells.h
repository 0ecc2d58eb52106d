// Reading the cells of a line of text. The locale plays no part.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "sherwood/key.h"

namespace sherwood::formats {

using Cells = std::vector<absl::string_view>;

// Splits at each `separator` outside quotes, trims the cells, and drops empty
// ones from the end. Quotes stay on their cells. A space stands for any run of
// spaces and tabs, and then quotes mean nothing.
Cells Split(char separator, absl::string_view line);

// Returns what is inside a cell's quotes, or all of a cell that has none.
absl::string_view Unquoted(absl::string_view cell);

// Returns the items of a cell such as "[1, 2]", "{1,2}", "1,2" or "1 2".
Cells SplitList(absl::string_view cell);

std::optional<uint64_t> ParseCount(absl::string_view text);

// Parses a key that is unsigned, negative or 0x hexadecimal, or a float that
// has lost no digit, as pandas writes "7.0" and NumPy "7.000e+00".
std::optional<Key> ParseIntegerKey(absl::string_view text);

// Returns the nearest float, which may be NaN or infinite.
std::optional<float> ParseFloat(absl::string_view text);
inline bool IsNumber(absl::string_view text) { return !!ParseFloat(text); }

// Returns whether the first 256 bytes fit a shell pattern, such as "@(a|b)*".
bool Matches(absl::string_view text, const char* pattern);

// Quotes text for a message, cut short and with unprintable bytes escaped.
std::string Excerpt(absl::string_view text);

}  // namespace sherwood::formats
