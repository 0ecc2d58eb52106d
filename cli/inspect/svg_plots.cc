#include "cli/inspect/svg_plots.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "cli/inspect/wording.h"
#include "cli/text_table.h"
#include "core/limits.h"

namespace sherwood::inspect {
namespace {

// A plot's area. Positions in it run from 0 to 1, from its bottom left.
class Canvas {
 public:
  explicit Canvas(const char* description) {
    absl::StrAppendFormat(
        &svg_, R"(<svg viewBox="0 0 520 240" role="img" aria-label="%s">)",
        description);
  }

  // A line across, with a label at each end.
  void AddLevel(double y, const std::string& left,
                const std::string& right = "") {
    absl::StrAppendFormat(&svg_, R"(<path class="grid" d="M%.1f %.1fH%.1f"/>)",
                          X(0), Y(y), X(1));
    AddText("left", X(0) - 6, Y(y) + 4, left);
    AddText("right", X(1) + 6, Y(y) + 4, right);
  }
  void AddTick(double x, const std::string& label) {
    AddText("tick", X(x), Y(0) + 18, label);
  }
  // Any bar above 0 is high enough to be seen.
  void AddBar(double x, double width, double y, const std::string& tip) {
    const double height = y > 0 ? std::max(Y(0) - Y(y), 1.5) : 0;
    const double span = X(width) - X(0);
    const double gap = span > 4 ? span / 12 : 0;
    absl::StrAppendFormat(&svg_,
                          R"(<rect x="%.2f" y="%.1f" width="%.2f" )"
                          R"(height="%.1f"><title>%s</title></rect>)",
                          X(x) + gap, Y(0) - height, span - 2 * gap, height,
                          HtmlEscaped(tip));
  }
  void AddCurve(const std::vector<std::pair<double, double>>& points) {
    svg_ += R"(<polyline points=")";
    for (const auto& [x, y] : points)
      absl::StrAppendFormat(&svg_, "%.1f,%.1f ", X(x), Y(y));
    svg_ += R"("/>)";
  }

  std::string Finish() const { return svg_ + "</svg>"; }

 private:
  static double X(double x) { return 58 + x * 418; }
  static double Y(double y) { return 212 - y * 200; }

  void AddText(const char* kind, double x, double y, const std::string& text) {
    if (text.empty()) return;
    absl::StrAppendFormat(&svg_,
                          R"(<text class="%s" x="%.1f" y="%.1f">%s</text>)",
                          kind, x, y, HtmlEscaped(text));
  }

  std::string svg_;
};

// These draw an axis for the bins' shares, and return their heights on it.
std::vector<double> OnEvenAxis(const std::vector<Spread::Bin>& bins,
                               Canvas& canvas) {
  const double most = std::ranges::max(bins, {}, &Spread::Bin::share).share;
  const double top = std::ceil(most * 5) / 5;
  for (const double y : {0.0, 0.25, 0.5, 0.75, 1.0})
    canvas.AddLevel(y, absl::StrFormat("%.0f%%", 100 * y * top));
  std::vector<double> heights;
  heights.reserve(bins.size());
  for (const Spread::Bin& bin : bins) heights.push_back(bin.share / top);
  return heights;
}

std::vector<double> OnLogAxis(const std::vector<Spread::Bin>& bins,
                              Canvas& canvas) {
  double least = 0.5;
  for (const Spread::Bin& bin : bins) {
    if (bin.share > 0) least = std::min(least, bin.share);
  }
  const int decades = static_cast<int>(-std::log10(least)) + 1;
  for (int down = 0; down <= decades; ++down) {
    canvas.AddLevel(
        1 - 1.0 * down / decades,
        down < decades ? Rounded(100 / std::pow(10, down)) + "%" : "");
  }
  std::vector<double> heights;
  heights.reserve(bins.size());
  for (const Spread::Bin& bin : bins)
    heights.push_back(bin.share > 0 ? 1 + std::log10(bin.share) / decades : 0);
  return heights;
}

}  // namespace

std::string HtmlEscaped(const std::string& text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"},
                                    {"<", "&lt;"},
                                    {">", "&gt;"},
                                    {"\"", "&quot;"},
                                    {"'", "&#39;"}});
}

std::string SvgOf(const Spread& spread) {
  const std::vector<Spread::Bin>& bins = spread.bins;
  Canvas canvas("A histogram of the rows");
  const std::vector<double> heights = spread.unit == Unit::kCount
                                          ? OnLogAxis(bins, canvas)
                                          : OnEvenAxis(bins, canvas);

  // A few bins stay narrow, in the middle.
  const auto count = static_cast<double>(bins.size());
  const double width = 1 / std::max(count, 6.0);
  const size_t step = bins.size() > 9 ? 2 : 1;
  double x = (1 - count * width) / 2;
  for (size_t i = 0; i < bins.size(); ++i, x += width) {
    canvas.AddBar(
        x, width, heights[i],
        absl::StrFormat("%s: %s, %s", LabelOf(bins[i], spread.unit),
                        CountOf(bins[i].rows, "row"), Percent(bins[i].share)));
    if (i % step == 0) canvas.AddTick(x, Printed(bins[i].low, spread.unit));
  }
  const bool is_open_ended =
      spread.unit == Unit::kCount && bins.back().low == kMaxCount;
  if (bins.size() % step == 0 && !is_open_ended)
    canvas.AddTick(x, Printed(bins.back().high, spread.unit));
  return canvas.Finish();
}

std::string SvgOf(const Spectrum& spectrum) {
  const std::vector<double>& values = spectrum.values;
  Canvas canvas("The singular values, and their share of the energy");
  for (const double y : {0.0, 0.25, 0.5, 0.75, 1.0})
    canvas.AddLevel(y, Rounded(y * values[0]),
                    absl::StrFormat("%.0f%%", 100 * y));

  const double width = 1 / static_cast<double>(values.size());
  const size_t step = std::bit_ceil(values.size() / 9 + 1);
  const double energy =
      std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  std::vector<std::pair<double, double>> curve = {{0, 0}};
  for (size_t number = 1; const double value : values) {
    const auto [x, so_far] = curve.back();
    canvas.AddBar(x, width, value / values[0],
                  absl::StrFormat("%d: %s", number, Rounded(value)));
    if (number == 1 || number % step == 0)
      canvas.AddTick(x + width / 2, std::to_string(number));
    curve.emplace_back(x + width, so_far + value * value / energy);
    ++number;
  }
  canvas.AddCurve(curve);
  return canvas.Finish();
}

}  // namespace sherwood::inspect
