#include "cli/inspect/wording.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/text_table.h"
#include "core/limits.h"

namespace sherwood::inspect {
namespace {

std::string AsAge(double seconds) {
  for (const auto& [size, unit] :
       {std::pair(86400, "d"), {3600, "h"}, {60, "m"}}) {
    if (seconds >= size) return Rounded(seconds / size) + unit;
  }
  return Rounded(seconds) + "s";
}

// A few long rows take a few directions for themselves, which is no collapse.
void FindCollapse(const Spectrum& spectrum,
                  std::vector<std::string>& findings) {
  const size_t directions = spectrum.values.size();
  if (spectrum.directions_90 == 0 || spectrum.directions_90 * 4 > directions)
    return;
  if (spectrum.rows_90 <= 2 * spectrum.directions_90) {
    findings.push_back(
        absl::StrCat("A few rows dwarf the rest: 90% of the energy is in ",
                     WithCommas(spectrum.rows_90), " of ",
                     CountOf(spectrum.rows, "row"), "."));
  } else {
    findings.push_back(absl::StrCat(
        "The rows may have collapsed: 90% of their energy is in ",
        spectrum.directions_90, " of ", CountOf(directions, "direction"), "."));
  }
}

}  // namespace

std::string Rounded(double number) {
  return number >= 999.5 && number < 1e9 ? WithCommas(std::llround(number))
                                         : absl::StrFormat("%.3g", number);
}

std::string Percent(double share) {
  if (share == 0 || share == 1) return absl::StrCat(100 * share, "%");
  if (share < 0.001) return "<0.1%";
  return share > 0.999 ? ">99.9%" : absl::StrFormat("%.1f%%", 100 * share);
}

std::string Printed(double value, Unit unit) {
  if (unit == Unit::kSeconds) return AsAge(value);
  return Rounded(value) +
         (unit == Unit::kCount && value == kMaxCount ? "+" : "");
}

std::string LabelOf(const Spread::Bin& bin, Unit unit) {
  const double last = unit == Unit::kCount ? bin.high - 1 : bin.high;
  const std::string low = Printed(bin.low, unit);
  return last == bin.low ? low : low + " to " + Printed(last, unit);
}

std::vector<std::string> CellsOf(const HotRow& row) {
  return {std::to_string(row.key), Printed(row.count, Unit::kCount),
          AsAge(row.age_seconds), Rounded(row.norm)};
}

std::string SampleNote(const Report& report) {
  if (!report.is_sample) return "Every row was read.";
  // Half of the widest 95% confidence interval.
  const double margin =
      98 / std::sqrt(std::max<uint64_t>(report.sampled_rows, 1));
  return absl::StrFormat(
      "Estimates are from a sample of %s. Their shares are good to %.2g "
      "points, and each min and max is only the sample's.",
      CountOf(report.sampled_rows, "row"), margin);
}

std::string HottestNote(const Report& report) {
  if (report.hottest_are_of_sample)
    return "These are only the sample's hottest. Use --all for the table's.";
  if (report.hottest.empty() || report.hottest.back().count < kMaxCount)
    return "";
  return "Counts stop at 65,535, and more keys may be there: these were "
         "written last.";
}

std::string SpectrumNote(const Spectrum& spectrum) {
  if (spectrum.directions_90 == 0) return "Every weight is zero.";
  return absl::StrFormat(
      "The effective rank is %s of %d. 90%% of the energy is in %s, and 99%% "
      "in %d.",
      Rounded(spectrum.effective_rank), spectrum.values.size(),
      CountOf(spectrum.directions_90, "direction"), spectrum.directions_99);
}

std::vector<std::string> FindingsOf(const Report& report) {
  std::vector<std::string> findings;
  FindCollapse(report.spectrum, findings);
  for (const Death death : {kNotFinite, kZero, kInitial, kNeverPushed}) {
    const double share = report.ShareOf(report.dead[death]);
    if (share > (death == kNotFinite ? 0 : 0.1)) {
      findings.push_back(absl::StrCat(report.is_sample ? "About " : "",
                                      Percent(share), " of the rows ",
                                      death == kNeverPushed ? "were " : "are ",
                                      kDeathNames[death].label, "."));
    }
  }
  return findings;
}

}  // namespace sherwood::inspect
