#include "cli/text_table.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/printable.h"

namespace sherwood {

void TextTable::Add(std::vector<std::string> row) {
  for (std::string& cell : row) cell = Printable(cell);
  rows_.push_back(std::move(row));
}

std::string TextTable::ToString() const {
  const size_t columns = rows_[0].size();
  std::vector<int> widths(columns);
  std::vector<bool> numeric(columns, true);
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], static_cast<int>(row[i].size()));
      if (&row != rows_.data() && !row[i].empty() &&
          !absl::ascii_isdigit(row[i][0]) && row[i] != "-")
        numeric[i] = false;
    }
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const bool right = numeric[i] && i > 0 && i + 1 < columns;
      absl::StrAppendFormat(&line, "%*s  ", right ? widths[i] : -widths[i],
                            row[i]);
    }
    absl::StripTrailingAsciiWhitespace(&line);
    text += line + "\n";
  }
  return text;
}

std::string WithCommas(uint64_t number) {
  std::string text = std::to_string(number);
  for (size_t end = text.size(); end > 3; end -= 3)
    text.insert(end - 3, 1, ',');
  return text;
}

std::string CountOf(uint64_t number, const char* noun) {
  return absl::StrFormat("%s %s%s", WithCommas(number), noun,
                         number == 1 ? "" : "s");
}

std::string HumanBytes(uint64_t bytes) {
  if (bytes < 1024) return absl::StrFormat("%d B", bytes);
  auto size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; size >= 1024; size /= 1024) ++prefix;
  return absl::StrFormat("%.1f %ciB", size, *prefix);
}

std::string HumanSeconds(uint64_t total) {
  if (total < 60) return absl::StrFormat("%ds", total);
  if (total < 3600) return absl::StrFormat("%dm %02ds", total / 60, total % 60);
  if (total < 86400)
    return absl::StrFormat("%dh %02dm", total / 3600, total / 60 % 60);
  return absl::StrFormat("%dd %02dh", total / 86400, total / 3600 % 24);
}

}  // namespace sherwood
