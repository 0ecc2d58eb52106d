#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/printable.h"
#include "cli/inspect/report.h"
#include "cli/inspect/spread_view.h"
#include "cli/inspect/wording.h"
#include "cli/text_table.h"
#include "core/settings.h"

namespace sherwood::inspect {
namespace {

std::string OnePerLine(const std::string& sentences) {
  return absl::StrReplaceAll(sentences, {{". ", ".\n"}}) + "\n";
}

std::string TextSection(const std::string& title, bool is_estimate,
                        const std::string& body) {
  return absl::StrCat("\n", title, is_estimate ? " (estimated)" : "", "\n",
                      Indented(body));
}

std::string HottestText(const Report& report) {
  TextTable table({"KEY", "COUNT", "AGE", "NORM"});
  for (const HotRow& row : report.hottest) table.Add(CellsOf(row));
  return table.ToString() + HottestNote(report);
}

std::string DeadText(const Report& report) {
  std::string text;
  for (size_t death = 0; death < kDeaths; ++death) {
    const uint64_t rows = report.dead[death];
    absl::StrAppendFormat(
        &text, "%-22s  %*s  %6s\n", kDeathNames[death].label,
        static_cast<int>(WithCommas(report.dead[kAnyDeath]).size()),
        WithCommas(rows), Percent(report.ShareOf(rows)));
  }
  return text;
}

// Draws the first few values, and then ever fewer, down to the last.
std::string SpectrumText(const Spectrum& spectrum, bool has_blocks) {
  std::string text = OnePerLine(SpectrumNote(spectrum));
  if (spectrum.directions_90 == 0) return text;
  const std::vector<double>& values = spectrum.values;
  const int width = static_cast<int>(std::to_string(values.size()).size());
  const size_t growth = values.size() <= 64 ? 4 : 2;
  for (size_t number = 1;;
       number = std::min(number + std::max<size_t>(number / growth, 1),
                         values.size())) {
    const double value = values[number - 1];
    absl::StrAppendFormat(&text, "%*d  %8s  %s\n", width, number,
                          Rounded(value), BarOf(value / values[0], has_blocks));
    if (number == values.size()) return text;
  }
}

}  // namespace

std::string TextOf(const Report& report, bool has_blocks) {
  const TableConfig& config = report.config;
  std::string text = absl::StrCat(
      "Table '", config.name, "'", report.checkpoint.empty() ? "" : " in ",
      Printable(report.checkpoint), " has ", CountOf(report.rows, "row"),
      " of ", config.dim, " ", ToString(config.dtype), ", and ",
      CountOf(report.waiting_keys, "waiting key"), ", in ",
      HumanBytes(report.bytes), ".\n");
  if (report.sampled_rows == 0) return text;
  text += OnePerLine(SampleNote(report));
  for (const std::string& finding : FindingsOf(report))
    absl::StrAppend(&text, "! ", finding, "\n");

  for (const auto& [title, meaning, spread] : kSpreads) {
    if ((report.*spread).empty()) continue;
    text += TextSection(absl::StrCat(title, ": ", meaning), report.is_sample,
                        TextOf(report.*spread, has_blocks));
  }
  if (!report.hottest.empty())
    text += TextSection("Hottest keys", report.hottest_are_of_sample,
                        HottestText(report));
  text += TextSection("Dead rows", report.is_sample, DeadText(report));
  if (report.spectrum.rows > 0)
    text += TextSection(
        "Singular values of " + CountOf(report.spectrum.rows, "row"),
        report.spectrum_is_of_sample,
        SpectrumText(report.spectrum, has_blocks));
  return text;
}

}  // namespace sherwood::inspect
