// What an export holds for each key.

#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sherwood/key.h"

namespace sherwood::formats {

// Some keys, and their rows. What was not asked for is not looked at.
struct Page {
  std::span<const Key> keys;
  std::span<const float> weights;
  std::span<const uint32_t> counts;
  std::span<const float> ages;
  std::span<const float> state;
};

// One member of a page, as a NumPy array.
struct Column {
  const char* name;
  const char* type;
  uint32_t width;  // 0 for an array of one dimension.
  absl::string_view bytes;
};

// Which members of a page are written. By default only the keys are.
struct Columns {
  // Returns the columns in the order that a text file has them.
  std::vector<Column> Of(const Page& page = {}) const {
    std::vector<Column> columns;
    const auto add = [&](const char* name, const char* type, uint32_t width,
                         auto items) {
      const auto* bytes = reinterpret_cast<const char*>(items.data());
      columns.push_back({name, type, width, {bytes, items.size_bytes()}});
    };
    add("keys", "<u8", 0, page.keys);
    if (counts) add("counts", "<u4", 0, page.counts);
    if (ages) add("ages", "<f4", 0, page.ages);
    if (dim > 0) add("weights", "<f4", dim, page.weights);
    if (state_width > 0) add("state", "<f4", state_width, page.state);
    return columns;
  }

  // Describes the columns as in "keys:<u8:0 weights:<f4:16", for the Python
  // package.
  std::string ToString() const {
    std::string text;
    for (const Column& column : Of()) {
      absl::StrAppend(&text, text.empty() ? "" : " ", column.name, ":",
                      column.type, ":", column.width);
    }
    return text;
  }

  uint32_t dim = 0;
  bool counts = false;
  bool ages = false;
  uint32_t state_width = 0;
};

}  // namespace sherwood::formats
