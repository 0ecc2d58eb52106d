#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sherwood {

// Columns of text, padded to line up. Those of numbers are aligned right.
class TextTable {
 public:
  explicit TextTable(std::vector<std::string> header)
      : rows_{std::move(header)} {}

  // Control characters are escaped.
  void Add(std::vector<std::string> row);
  std::string ToString() const;

 private:
  std::vector<std::vector<std::string>> rows_;
};

// These format numbers for people to read.
std::string WithCommas(uint64_t number);                 // 1,234,567
std::string CountOf(uint64_t number, const char* noun);  // 1 row, 1,000 rows
std::string HumanBytes(uint64_t bytes);                  // 1.2 MiB
std::string HumanSeconds(uint64_t total);                // 3h 25m

}  // namespace sherwood
