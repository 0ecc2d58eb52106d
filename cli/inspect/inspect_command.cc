#include "cli/command_support.h"
#include "cli/formats/output_file.h"
#include "cli/inspect/commands.h"
#include "cli/inspect/inspector.h"
#include "cli/inspect/json_report.h"
#include "cli/inspect/rows.h"
#include "cli/inspect/spread_view.h"
#include "cli/open_checkpoint.h"
#include "cli/progress_bar.h"
#include "cli/saved_row.h"

namespace sherwood::cli {
namespace {

using inspect::Inspector;
using inspect::Report;

// How many rows to look at: all, or 200,000, or 128 MiB of weights.
uint64_t SampleFor(const Report& report, const InspectOptions& options) {
  const uint64_t by_default =
      std::min<uint64_t>(200'000, (1 << 25) / report.config.dim);
  const uint64_t asked = options.sample > 0 ? options.sample : by_default;
  return options.all ? report.rows : std::min(asked, report.rows);
}

// Scans under a progress bar, which `rows` will fill.
template <typename Visit>
absl::Status ScanWithBar(const Table& table, ScanOptions options,
                         const char* label, uint64_t rows, Visit visit) {
  ProgressBar bar(label);
  uint64_t done = 0;
  options.ages = true;
  const auto on_page = [&](const ScanPage& page) {
    const size_t dim = page.rows.size() / page.keys.size();
    for (size_t i = 0; i < page.keys.size(); ++i)
      visit({page.keys[i], page.counts[i], page.ages[i],
             page.rows.subspan(i * dim, dim)});
    done += std::max<uint64_t>(page.keys.size(), page.compared_rows);
    bar.Update(done, rows);
    return true;
  };
  return table.Scan(on_page, options);
}

absl::StatusOr<Report> InspectLive(const Arguments& arguments,
                                   const InspectOptions& options) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const Table table, client.OpenTable(arguments.table));
  ASSIGN_OR_RETURN(const TableInfo info,
                   client.admin().DescribeTable(arguments.table));
  Report report = {table.config(), "", info.rows, info.waiting_keys,
                   info.bytes};
  const uint64_t sample = SampleFor(report, options);
  report.is_sample = sample < report.rows;

  Inspector inspector(report.config, options.top);
  bool has_other_width = false;
  RETURN_IF_ERROR(ScanWithBar(
      table, {.fraction = report.is_sample ? report.ShareOf(sample) : 1},
      "Reading rows", sample, [&](const Inspector::Row& row) {
        // A restore may have come just before the scan.
        has_other_width |= row.weights.size() != report.config.dim;
        if (has_other_width) return;
        inspector.AddToSample(row);
        if (!report.is_sample) inspector.AddToHottest(row);
      }));
  if (has_other_width) return absl::AbortedError("the table has been replaced");
  if (report.is_sample && options.top > 0) {
    RETURN_IF_ERROR(ScanWithBar(
        table, {.hottest = options.top}, "Finding the hottest keys",
        report.rows,
        [&](const Inspector::Row& row) { inspector.AddToHottest(row); }));
  }
  inspector.Finish(report);
  return report;
}

// Returns the keys of the slots from `first` to `end`, in an order that strides
// over all the parts.
KeyRange SomeSlots(uint32_t slots, uint32_t first, uint32_t end) {
  const uint32_t odd = (slots * 618 / 1000) | 1;
  return KeyRange::Of(slots, [&](uint32_t slot) {
    return slot * odd % slots - first < end - first;
  });
}

absl::StatusOr<Report> InspectSaved(const Arguments& arguments,
                                    const InspectOptions& options) {
  constexpr uint64_t kMostKeysAtOnce = 8'000'000;
  ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenCheckpoint(arguments.checkpoint));
  ASSIGN_OR_RETURN(const Manifest::Table* table,
                   checkpoint.Find(arguments.table));
  const Manifest& manifest = checkpoint.manifest();
  const TableUsage& usage = table->usage;
  Report report = {table->config, arguments.checkpoint, usage.rows,
                   usage.waiting_keys, usage.bytes};
  const uint64_t sample = SampleFor(report, options);

  ProgressBar bar("Reading rows");
  Inspector inspector(report.config, options.top);
  const RowFormat format(report.config);
  std::vector<float> weights(format.dim());
  const uint32_t slots = manifest.slots();
  const auto add = [&](Key key, const std::byte* saved) {
    format.GetWeights(saved, weights.data());
    const Inspector::Row row = {key, SavedMetadata(saved).count,
                                SavedAge(manifest, *table, key, saved),
                                weights};
    inspector.AddToSample(row);
    inspector.AddToHottest(row);
    if (inspector.sampled_rows() % 1024 == 0)
      bar.Update(inspector.sampled_rows(), sample);
  };
  // A reader keeps the keys of increments in memory.
  const uint64_t kept_keys =
      table->base.name.empty() ? 0 : usage.rows + usage.waiting_keys;
  // Slots differ in size, so it goes on while the sample is far too small.
  auto end = static_cast<uint32_t>(std::ceil(report.ShareOf(sample) * slots));
  for (uint32_t first = 0; first < end;) {
    const KeyRange chosen = SomeSlots(slots, first, end);
    RETURN_IF_ERROR(inspect::InRanges(
        kept_keys, kMostKeysAtOnce, [&](const KeyRange& keys) {
          return inspect::ForEachSavedRow(
              checkpoint, {arguments.table, keys & chosen}, add);
        }));
    first = end;
    if (inspector.sampled_rows() < sample / 2) end = std::min(2 * end, slots);
  }
  report.is_sample = inspector.sampled_rows() < report.rows;
  report.hottest_are_of_sample = report.is_sample;
  inspector.Finish(report);
  return report;
}

using ReportFile = std::unique_ptr<formats::Replacement>;

// Returns null if the path is empty.
absl::StatusOr<ReportFile> BeginReport(const std::string& path) {
  if (path.empty()) return ReportFile();
  return formats::Replacement::Create(path);
}

absl::Status FinishReport(const ReportFile& file, const std::string& text) {
  if (file == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto output, formats::OutputFile::Create(*file, ""));
  RETURN_IF_ERROR(output->Append(text));
  RETURN_IF_ERROR(output->Finish(""));
  return formats::Replacement::Publish(std::array{file.get()});
}

}  // namespace

absl::Status Inspect(const Arguments& arguments,
                     const InspectOptions& options) {
  // These come first, so that a wrong path wastes no work.
  formats::Replacement::CleanUpOnSignals();
  ASSIGN_OR_RETURN(const ReportFile html, BeginReport(options.html_path));
  ASSIGN_OR_RETURN(const ReportFile text, BeginReport(options.text_path));
  ASSIGN_OR_RETURN(const Report report, arguments.checkpoint.empty()
                                            ? InspectLive(arguments, options)
                                            : InspectSaved(arguments, options));
  RETURN_IF_ERROR(FinishReport(html, HtmlOf(report)));
  RETURN_IF_ERROR(FinishReport(text, TextOf(report, /*has_blocks=*/false)));
  Print(arguments, inspect::JsonOf(report),
        TextOf(report, inspect::OutputHasBlocks()));
  return absl::OkStatus();
}

}  // namespace sherwood::cli
