#include <set>

#include "cli/command_support.h"
#include "cli/inspect/commands.h"
#include "cli/inspect/comparison.h"
#include "cli/inspect/json_report.h"
#include "cli/inspect/spread_view.h"
#include "cli/inspect/wording.h"
#include "cli/open_checkpoint.h"
#include "cli/progress_bar.h"
#include "cli/text_table.h"

namespace sherwood::cli {
namespace {

using inspect::Comparison;

const char* FateOf(const Comparison& table) {
  if (!table.is_before) return "added";
  if (!table.is_after) return "removed";
  const bool is_same =
      table.settings.empty() &&
      table.added + table.removed + table.changed + table.other_state == 0;
  return is_same ? "same" : "changed";
}

Json ComparisonToJson(const Comparison& table) {
  Json moved = Json::array();
  for (const inspect::MovedRow& row : table.moved_most) {
    moved.push_back({{"key", std::to_string(row.key)},
                     {"distance", row.distance},
                     {"norm_before", row.norm_before},
                     {"norm_after", row.norm_after}});
  }
  return {{"name", table.name},
          {"status", FateOf(table)},
          {"settings", table.settings},
          {"rows",
           {{"added", table.added},
            {"removed", table.removed},
            {"changed", table.changed},
            {"unchanged", table.unchanged},
            {"unchanged_with_other_state", table.other_state}}},
          {"distances", inspect::JsonOf(table.distances)},
          {"moved_most", moved}};
}

// What the table's line in the overview does not say.
std::string DetailsOf(const Comparison& table) {
  using inspect::Indented, inspect::Rounded;
  std::string text;
  for (const std::string& setting : table.settings)
    absl::StrAppend(&text, "Its ", setting, ".\n");
  if (table.other_state > 0) {
    absl::StrAppend(&text, "Unchanged weights with another count or state: ",
                    CountOf(table.other_state, "row"), ".\n");
  }
  if (!table.distances.empty()) {
    absl::StrAppend(
        &text, "How far the changed rows moved\n",
        Indented(inspect::TextOf(table.distances, inspect::OutputHasBlocks())));
  }
  if (!table.moved_most.empty()) {
    TextTable moved({"KEY", "DISTANCE", "NORM BEFORE", "NORM AFTER"});
    for (const inspect::MovedRow& row : table.moved_most)
      moved.Add({std::to_string(row.key), Rounded(row.distance),
                 Rounded(row.norm_before), Rounded(row.norm_after)});
    absl::StrAppend(&text, "The keys that moved most\n",
                    Indented(moved.ToString()));
  }
  if (text.empty()) return "";
  return absl::StrCat("\nTable '", table.name, "'\n", Indented(text));
}

absl::StatusOr<std::set<std::string>> TablesToCompare(
    const std::vector<std::string>& asked, const Manifest& before,
    const Manifest& after) {
  std::set<std::string> names;
  for (const Manifest* manifest : {&before, &after}) {
    for (const Manifest::Table& table : manifest->tables)
      names.insert(table.config.name);
  }
  for (const std::string& name : asked) {
    if (!names.contains(name))
      return absl::NotFoundError(
          absl::StrCat("neither checkpoint has a table '", name, "'"));
  }
  return asked.empty() ? names : std::set(asked.begin(), asked.end());
}

}  // namespace

absl::Status Diff(const Arguments& arguments, const DiffOptions& options) {
  if (options.memory_bytes < 1 << 20)
    return Invalid("--memory must be at least 1MiB");
  ASSIGN_OR_RETURN(Checkpoint before, OpenCheckpoint(options.before));
  ASSIGN_OR_RETURN(Checkpoint after, OpenCheckpoint(options.after));
  ASSIGN_OR_RETURN(
      const std::set<std::string> names,
      TablesToCompare(arguments.tables, before.manifest(), after.manifest()));

  Json tables = Json::array();
  TextTable overview(
      {"TABLE", "ADDED", "REMOVED", "CHANGED", "UNCHANGED", "STATUS"});
  std::string details;
  for (const std::string& name : names) {
    ProgressBar bar("Comparing " + name);
    ASSIGN_OR_RETURN(
        const Comparison table,
        inspect::Compare(
            before, after, name, options.top, options.memory_bytes,
            [&](uint64_t done, uint64_t total) { bar.Update(done, total); }));
    tables.push_back(ComparisonToJson(table));
    overview.Add({name, WithCommas(table.added), WithCommas(table.removed),
                  WithCommas(table.changed), WithCommas(table.unchanged),
                  FateOf(table)});
    details += DetailsOf(table);
  }
  Print(arguments,
        {{"before", options.before},
         {"after", options.after},
         {"tables", tables}},
        overview.ToString() + details);
  return absl::OkStatus();
}

}  // namespace sherwood::cli
