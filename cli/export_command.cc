#include "cli/export_command.h"

#include <filesystem>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "cli/command_support.h"
#include "cli/export/saved_rows.h"
#include "cli/formats/row_writer.h"
#include "cli/progress_bar.h"
#include "cli/text_table.h"
#include "client/describe_servers.h"
#include "core/weight_codec.h"

namespace sherwood::cli {
namespace {

using formats::RowWriter;

// The files of one export.
class ExportFiles {
 public:
  static absl::StatusOr<ExportFiles> Create(const ExportOptions& options,
                                            const TableConfig& table) {
    ExportFiles files;
    ASSIGN_OR_RETURN(
        files.rows_,
        RowWriter::Create(options.file, ColumnsFor(table, options),
                          {table.name, table.dtype, options.precision}));
    if (files.rows_->format() == formats::Format::kFrozen)
      files.precision_ = options.precision.value_or(PrecisionOf(table.dtype));
    if (options.changes) {
      if (files.precision_)
        return Invalid("a frozen table is whole, so it cannot hold --changes");
      const formats::Location erased = {
          formats::PathBeside(options.file.path, "erased"),
          options.file.format};
      ASSIGN_OR_RETURN(files.erased_, RowWriter::Create(erased, {}));
    }
    RETURN_IF_ERROR(files.RefuseLeftovers(options.file.path));
    return files;
  }

  RowWriter& rows() { return *rows_; }
  RowWriter& erased() { return *erased_; }  // Only with --changes.

  absl::Status CommitAndReport(const Arguments& arguments,
                               const ExportOptions& options) {
    RETURN_IF_ERROR(WithBar("Indexing", [&](auto progress) {
      return rows_->Commit(erased_.get(), progress);
    }));
    const formats::Columns& columns = rows_->columns();
    Json json = {{"table", arguments.table},
                 {"format", ToString(rows_->format())},
                 {"dim", columns.dim},
                 {"rows", rows_->rows()},
                 {"files", Paths()}};
    std::string text = absl::StrCat(
        "Exported ", CountOf(rows_->rows(), erased_ ? "changed row" : "row"),
        " of dim ", columns.dim, " to ",
        absl::StrJoin(rows_->paths(),
                      rows_->paths().size() > 2 ? ", " : " and "));
    if (precision_) {
      json["dtype"] = ToString(*precision_);
      absl::StrAppend(&text, ", as ", ToString(*precision_));
    }
    if (erased_) {
      json["erased_keys"] = erased_->rows();
      absl::StrAppend(&text, ", and ", CountOf(erased_->rows(), "erased key"),
                      " to ", erased_->paths().front());
    }
    if (options.with.contains("state")) {
      json["state_width"] = columns.state_width;
      if (columns.state_width == 0) text += ". Its optimizer keeps no state";
    }
    Print(arguments, json, text + ".\n");
    return absl::OkStatus();
  }

 private:
  std::vector<std::string> Paths() const {
    std::vector<std::string> paths = rows_->paths();
    if (erased_) paths.push_back(erased_->paths().front());
    return paths;
  }

  // An earlier export's counts would seem to go with this one's keys.
  absl::Status RefuseLeftovers(const std::string& path) const {
    std::vector<const char*> parts = {"erased"};
    if (rows_->format() == formats::Format::kNpy)
      parts.insert(parts.end(), {"counts", "ages", "state"});
    std::error_code ignored;
    for (const char* part : parts) {
      const std::string beside = formats::PathBeside(path, part);
      if (std::filesystem::exists(path, ignored) &&
          std::filesystem::exists(beside, ignored) &&
          std::ranges::count(Paths(), beside) == 0) {
        return Invalid(beside, " goes with the old ", path,
                       ", and would not match the new one; remove it first");
      }
    }
    return absl::OkStatus();
  }

  std::unique_ptr<RowWriter> rows_, erased_;
  std::optional<Precision> precision_;  // Of a frozen table.
};

absl::Status WriteLiveRows(const Table& table, RowWriter& writer) {
  ProgressBar bar("Exporting");
  ASSIGN_OR_RETURN(const uint64_t total, table.Size());
  absl::Status written;
  std::vector<float> state;
  const auto write = [&](const ScanPage& page) {
    state.assign(page.states.begin(), page.states.end());
    StepsToFloats(table.config(), state);
    written =
        writer.Append({page.keys, page.rows, page.counts, page.ages, state});
    bar.Update(writer.rows(), total);
    return written.ok();
  };
  const formats::Columns& columns = writer.columns();
  RETURN_IF_ERROR(table.Scan(
      write, {.ages = columns.ages, .states = columns.state_width > 0}));
  return written;
}

absl::Status ExportLiveTable(const Arguments& arguments,
                             const ExportOptions& options) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const Table table, client.OpenTable(arguments.table));
  ASSIGN_OR_RETURN(ExportFiles files,
                   ExportFiles::Create(options, table.config()));
  if (files.rows().columns().counts && internal::HasFollowers(client))
    return absl::FailedPreconditionError(
        "a follower keeps no counts: export from the training servers");
  RETURN_IF_ERROR(WriteLiveRows(table, files.rows()));
  return files.CommitAndReport(arguments, options);
}

absl::Status ExportFromCheckpoint(const Arguments& arguments,
                                  const ExportOptions& options) {
  ASSIGN_OR_RETURN(SavedRows saved, SavedRows::Open(arguments, options));
  ASSIGN_OR_RETURN(ExportFiles files,
                   ExportFiles::Create(options, saved.config()));
  RETURN_IF_ERROR(saved.Read(
      [&](const formats::Page& page) { return files.rows().Append(page); },
      [&](const formats::Page& page) { return files.erased().Append(page); }));
  return files.CommitAndReport(arguments, options);
}

}  // namespace

absl::Status Export(const Arguments& arguments, const ExportOptions& options) {
  formats::Replacement::CleanUpOnSignals();
  if (!arguments.checkpoint.empty())
    return ExportFromCheckpoint(arguments, options);
  if (options.changes)
    return Invalid("--changes needs an increment, from --from-checkpoint");
  return ExportLiveTable(arguments, options);
}

}  // namespace sherwood::cli
