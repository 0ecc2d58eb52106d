#include "cli/inspect/spread_view.h"

#include <langinfo.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "cli/inspect/wording.h"
#include "cli/text_table.h"

namespace sherwood::inspect {

bool OutputHasBlocks() {
  const locale_t locale = newlocale(LC_CTYPE_MASK, "", nullptr);
  if (locale == nullptr) return false;
  const bool is_utf8 = std::string(nl_langinfo_l(CODESET, locale)) == "UTF-8";
  freelocale(locale);
  return is_utf8 && isatty(STDOUT_FILENO) == 1;
}

std::string Indented(const std::string& lines) {
  std::string text;
  for (const absl::string_view line :
       absl::StrSplit(lines, '\n', absl::SkipEmpty()))
    absl::StrAppend(&text, "  ", absl::StripTrailingAsciiWhitespace(line),
                    "\n");
  return text;
}

std::string BarOf(double share, bool has_blocks) {
  constexpr std::array kEighths = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
  const auto eighths = static_cast<size_t>(std::ceil(share * 40 * 8));
  std::string bar;
  for (size_t i = 0; i < eighths / 8; ++i) bar += has_blocks ? "█" : "#";
  if (has_blocks) return bar + kEighths[eighths % 8];
  return eighths > 0 && bar.empty() ? "." : bar;
}

std::string TextOf(const Spread& spread, bool has_blocks) {
  std::string text;
  for (size_t i = 0; i < kQuantiles.size(); ++i)
    absl::StrAppend(&text, i > 0 ? "   " : "", kQuantiles[i].name, " ",
                    Printed(spread.quantiles[i], spread.unit));
  text += "\n";
  std::vector<Spread::Bin> bins;  // A run of empty ones takes one line.
  for (const Spread::Bin& bin : spread.bins) {
    if (bin.share == 0 && bins.back().share == 0) {
      bins.back().high = bin.high;
    } else {
      bins.push_back(bin);
    }
  }
  int label_width = 0, rows_width = 0;
  double most = 0;
  for (const Spread::Bin& bin : bins) {
    label_width = std::max(label_width,
                           static_cast<int>(LabelOf(bin, spread.unit).size()));
    rows_width =
        std::max(rows_width, static_cast<int>(WithCommas(bin.rows).size()));
    most = std::max(most, bin.share);
  }
  for (const Spread::Bin& bin : bins) {
    absl::StrAppendFormat(&text, "%*s  %*s  %6s  %s\n", label_width,
                          LabelOf(bin, spread.unit), rows_width,
                          WithCommas(bin.rows), Percent(bin.share),
                          BarOf(bin.share / most, has_blocks));
  }
  return text;
}

}  // namespace sherwood::inspect
