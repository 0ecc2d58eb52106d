#include "cli/export_command.h"

#include "absl/strings/str_join.h"
#include "cli/command_support.h"
#include "cli/formats/row_writer.h"
#include "cli/open_checkpoint.h"
#include "cli/progress_bar.h"
#include "cli/text_table.h"
#include "core/status.h"
#include "storage/table/stored_table.h"

namespace sherwood::cli {
namespace {

using formats::RowWriter;

absl::Status WriteRows(const Table& table, RowWriter& writer) {
  ProgressBar bar("Exporting");
  ASSIGN_OR_RETURN(const uint64_t total, table.Size());
  absl::Status written;
  RETURN_IF_ERROR(table.Scan([&](const ScanPage& page) {
    written = writer.Append(page.keys, page.rows);
    bar.Update(writer.rows(), total);
    return written.ok();
  }));
  RETURN_IF_ERROR(written);
  return writer.Commit();
}

absl::Status WriteRows(Checkpoint& checkpoint, const Manifest::Table& table,
                       RowWriter& writer) {
  ProgressBar bar("Exporting");
  const size_t dim = table.config.dim;
  const RowFormat format(table.config);
  std::vector<float> weights;
  RETURN_IF_ERROR(
      checkpoint.Read({table.config.name}, [&](const RowsChunk& chunk) {
        if (chunk.rows.empty() || chunk.key_state != kRows)
          return absl::OkStatus();
        weights.resize(chunk.keys.size() * dim);
        for (size_t i = 0; i < chunk.keys.size(); ++i)
          format.GetWeights(&chunk.rows[i * format.bytes()], &weights[i * dim]);
        bar.Update(writer.rows(), table.usage.rows);
        return writer.Append(chunk.keys, weights);
      }));
  return writer.Commit();
}

void PrintExported(const Arguments& arguments, const RowWriter& writer) {
  Print(arguments,
        {{"table", arguments.table},
         {"format", ToString(writer.format())},
         {"dim", writer.dim()},
         {"rows", writer.rows()},
         {"files", writer.paths()}},
        absl::StrCat("Exported ", CountOf(writer.rows(), "row"), " of dim ",
                     writer.dim(), " to ",
                     absl::StrJoin(writer.paths(), " and "), ".\n"));
}

absl::Status ExportFromCheckpoint(const Arguments& arguments,
                                  const ExportOptions& options) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenCheckpoint(arguments.checkpoint));
  ASSIGN_OR_RETURN(const Manifest::Table* table,
                   checkpoint.Find(arguments.table));
  ASSIGN_OR_RETURN(const std::unique_ptr<RowWriter> writer,
                   RowWriter::Create(options.file, table->config.dim));
  RETURN_IF_ERROR(WriteRows(checkpoint, *table, *writer));
  PrintExported(arguments, *writer);
  return absl::OkStatus();
}

}  // namespace

absl::Status Export(const Arguments& arguments, const ExportOptions& options) {
  if (!arguments.checkpoint.empty())
    return ExportFromCheckpoint(arguments, options);
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const Table table, client.OpenTable(arguments.table));
  ASSIGN_OR_RETURN(const std::unique_ptr<RowWriter> writer,
                   RowWriter::Create(options.file, table.dim()));
  RETURN_IF_ERROR(WriteRows(table, *writer));
  PrintExported(arguments, *writer);
  return absl::OkStatus();
}

}  // namespace sherwood::cli
