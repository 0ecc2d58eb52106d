#include "absl/strings/str_cat.h"
#include "base/printable.h"
#include "cli/inspect/report.h"
#include "cli/inspect/svg_plots.h"
#include "cli/inspect/wording.h"
#include "cli/text_table.h"
#include "core/settings.h"

namespace sherwood::inspect {
namespace {

constexpr char kPageHead[] = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --page: #f4f6f3; --card: #fff; --ink: #1c2620;
  --soft: #5d6b62; --line: #e0e6e0; --bar: #3a8a62; --mark: #a85a00; --note: #fdf2e0 }
@media (prefers-color-scheme: dark) {
  :root { --page: #121714; --card: #1b221e; --ink: #e4ebe6; --soft: #9aa89f;
    --line: #2d3831; --bar: #55b184; --mark: #f0ab55; --note: #33281a } }
body { max-width: 1120px; margin: 0 auto; padding: 32px 20px; background: var(--page);
  color: var(--ink); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 30px }
h2 { margin: 0; font-size: 17px; display: flex; justify-content: space-between }
p { margin: 0 0 12px; color: var(--soft) }
p.finding { padding: 10px 16px; border-left: 4px solid var(--mark); border-radius: 4px;
  background: var(--note); color: var(--ink) }
.tiles, main { display: grid; gap: 16px; margin: 16px 0 }
.tiles { grid-template-columns: repeat(auto-fit, minmax(160px, 1fr)) }
main { grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr)) }
.tiles div, section { padding: 16px 20px; border: 1px solid var(--line);
  border-radius: 10px; background: var(--card) }
.tiles span { color: var(--soft) }
.tiles b { display: block; font-size: 24px }
h2 span { padding: 2px 10px; border-radius: 12px; background: var(--page);
  color: var(--soft); font-size: 13px; font-weight: 400 }
h2 .estimate { background: var(--note); color: var(--mark) }
table { width: 100%; margin: 4px 0 8px; border-collapse: collapse;
  font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: 4px 6px; text-align: right }
th { color: var(--soft); font-size: 13px; font-weight: 400 }
td { border-top: 1px solid var(--line) }
tr > :first-child { text-align: left }
svg { display: block; width: 100%; margin-bottom: 8px; overflow: visible }
rect { fill: var(--bar) }
svg:has(polyline) rect { opacity: .6 }
rect:hover { fill: var(--mark) }
polyline { fill: none; stroke: var(--mark); stroke-width: 2 }
.grid { stroke: var(--line) }
text { fill: var(--soft); font-size: 12px }
.left { text-anchor: end }
.tick { text-anchor: middle }
.right { fill: var(--mark) }
</style>
)";

using Cells = std::vector<std::string>;

// `attributes` and `html` are markup, and anything else must go through Tag.
std::string Around(const std::string& tag, const std::string& html,
                   const char* attributes = "") {
  return absl::StrCat("<", tag, attributes, ">", html, "</", tag, ">\n");
}

std::string Tag(const std::string& tag, const std::string& text,
                const char* attributes = "") {
  return Around(tag, HtmlEscaped(Printable(text)), attributes);
}

// The first row is the header.
std::string HtmlTable(const std::vector<Cells>& rows) {
  std::string html;
  for (const Cells& row : rows) {
    std::string cells;
    for (const std::string& cell : row)
      cells += Tag(html.empty() ? "th" : "td", cell);
    html += Around("tr", cells);
  }
  return Around("table", html);
}

std::string Card(const char* title, bool is_estimate, const std::string& about,
                 const std::string& html) {
  const std::string badge =
      is_estimate ? Tag("span", "estimate", R"( class="estimate")")
                  : Tag("span", "all rows");
  return Around("section",
                Around("h2", title + badge) + Tag("p", about) + html);
}

std::string Tiles(const Report& report) {
  const auto tile = [](const char* label, const std::string& value) {
    return Around("div", Tag("span", label) + Tag("b", value));
  };
  std::string html = tile("Rows", WithCommas(report.rows)) +
                     tile("Waiting keys", WithCommas(report.waiting_keys)) +
                     tile("Memory", HumanBytes(report.bytes));
  if (report.sampled_rows > 0) {
    html +=
        tile("Dead rows", (report.is_sample ? "≈ " : "") +
                              Percent(report.ShareOf(report.dead[kAnyDeath])));
    html += tile("Effective rank",
                 absl::StrCat(report.spectrum_is_of_sample ? "≈ " : "",
                              Rounded(report.spectrum.effective_rank), " of ",
                              report.spectrum.values.size()));
  }
  return Around("div", html, R"( class="tiles")");
}

std::string SpectrumCard(const Report& report) {
  const Spectrum& spectrum = report.spectrum;
  if (spectrum.rows == 0) return "";
  return Card("Singular values", report.spectrum_is_of_sample,
              absl::StrCat("of ", CountOf(spectrum.rows, "row"),
                           "; the line adds up their energy"),
              (spectrum.directions_90 > 0 ? SvgOf(spectrum) : "") +
                  Tag("p", SpectrumNote(spectrum)));
}

std::string SpreadCard(const Report& report, const NamedSpread& named) {
  const Spread& spread = report.*named.spread;
  if (spread.empty()) return "";
  Cells names, values;
  for (size_t i = 0; i < kQuantiles.size(); ++i) {
    names.emplace_back(kQuantiles[i].name);
    values.push_back(Printed(spread.quantiles[i], spread.unit));
  }
  return Card(named.title, report.is_sample, named.meaning,
              SvgOf(spread) + HtmlTable({names, values}));
}

std::string HottestCard(const Report& report) {
  if (report.hottest.empty()) return "";
  std::vector<Cells> rows = {{"key", "count", "age", "norm"}};
  for (const HotRow& row : report.hottest) rows.push_back(CellsOf(row));
  return Card("Hottest keys", report.hottest_are_of_sample,
              "those with the highest counts",
              HtmlTable(rows) + Tag("p", HottestNote(report)));
}

std::string DeadCard(const Report& report) {
  std::vector<Cells> rows = {{"", "rows", "share"}};
  for (size_t death = 0; death < kDeaths; ++death) {
    rows.push_back({kDeathNames[death].label, WithCommas(report.dead[death]),
                    Percent(report.ShareOf(report.dead[death]))});
  }
  return Card("Dead rows", report.is_sample,
              "those that show no sign of training", HtmlTable(rows));
}

}  // namespace

std::string HtmlOf(const Report& report) {
  const TableConfig& config = report.config;
  std::string html = absl::StrCat(
      kPageHead, Tag("title", config.name + " · Sherwood"),
      Tag("h1", config.name),
      Tag("p", absl::StrCat(report.checkpoint.empty()
                                ? "Live table"
                                : "Checkpoint " + report.checkpoint,
                            " · ", config.dim, " × ", ToString(config.dtype),
                            " · ", ToString(config.optimizer), " · ",
                            ToString(config.initializer))),
      Tiles(report));
  if (report.sampled_rows == 0)
    return html + Tag("p", "The table has no rows to show.");
  for (const std::string& finding : FindingsOf(report))
    html += Tag("p", finding, R"( class="finding")");
  std::string cards;
  for (const NamedSpread& named : kSpreads) cards += SpreadCard(report, named);
  absl::StrAppend(&cards, SpectrumCard(report), HottestCard(report),
                  DeadCard(report));
  return html + Tag("p", SampleNote(report)) + Around("main", cards);
}

}  // namespace sherwood::inspect
