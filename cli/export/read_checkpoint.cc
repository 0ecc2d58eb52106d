// Serves the Python package's Checkpoint. Its sherwood/_stream.py describes the
// messages.

#include <iostream>

#include "base/printable.h"
#include "base/status.h"
#include "cli/command_support.h"
#include "cli/export/saved_rows.h"
#include "cli/open_checkpoint.h"
#include "cli/table_view.h"

namespace sherwood::cli {
namespace {

absl::Status SendManifest(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                   OpenCheckpoint(arguments.checkpoint));
  const Manifest& manifest = checkpoint.manifest();
  Json tables = Json::array();
  for (const Manifest::Table& table : manifest.tables) {
    tables.push_back({{"config", ToJson(table.config)},
                      {"rows", table.usage.rows},
                      {"base", table.base.name}});
  }
  std::cout << "id " << manifest.id << "\nmanifest "
            << ToText({{"name", checkpoint.ref().name},
                       {"time_us", manifest.time_us},
                       {"bytes", manifest.bytes()},
                       {"metadata", manifest.metadata},
                       {"tables", tables}},
                      -1);
  return absl::OkStatus();
}

absl::Status SendAttachment(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                   OpenCheckpoint(arguments.checkpoint));
  const Manifest& manifest = checkpoint.manifest();
  std::cout << "id " << manifest.id << "\ncolumns bytes:u1:0\n";
  for (uint64_t piece = 0; piece < manifest.attached_pieces(); ++piece) {
    ASSIGN_OR_RETURN(const auto bytes,
                     checkpoint.directory().ReadAttached(checkpoint.ref().name,
                                                         manifest, piece));
    std::cout << "rows " << bytes.size() << "\n"
              << absl::string_view(reinterpret_cast<const char*>(bytes.data()),
                                   bytes.size());
  }
  std::cout << "rows 0\n";
  return absl::OkStatus();
}

absl::Status SendPage(const char* word, const formats::Columns& columns,
                      const formats::Page& page) {
  if (page.keys.empty()) return absl::OkStatus();
  std::cout << word << " " << page.keys.size() << "\n";
  for (const formats::Column& column : columns.Of(page))
    std::cout << column.bytes;
  return std::cout ? absl::OkStatus()
                   : absl::CancelledError("the output was closed");
}

absl::Status SendTable(const Arguments& arguments,
                       const ExportOptions& options) {
  ASSIGN_OR_RETURN(SavedRows saved, SavedRows::Open(arguments, options));
  std::cout << "id " << saved.checkpoint_id() << "\ncolumns "
            << saved.columns().ToString() << "\n";
  RETURN_IF_ERROR(
      saved.Read(std::bind_front(SendPage, "rows", saved.columns()),
                 std::bind_front(SendPage, "erased", formats::Columns())));
  std::cout << "rows 0\n";
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadCheckpoint(const Arguments& arguments,
                            const ExportOptions& options) {
  absl::Status status = options.attachment ? SendAttachment(arguments)
                        : arguments.table.empty()
                            ? SendManifest(arguments)
                            : SendTable(arguments, options);
  if (!status.ok()) {
    std::cout << "error " << absl::StatusCodeToString(status.code()) << " "
              << Printable(std::string(status.message())) << "\n";
  }
  return status;
}

}  // namespace sherwood::cli
