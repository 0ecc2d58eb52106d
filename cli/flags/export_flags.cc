// The flags of `export`.

#include "cli/export_command.h"
#include "cli/flags/flags.h"
#include "core/weight_codec.h"

namespace sherwood::cli {
namespace {

void AddWhatToExport(CLI::App& command, ExportOptions& options) {
  command
      .add_option("--with", options.with,
                  "What else to write for each row, separated by commas")
      ->check(CLI::IsMember({"counts", "ages", "state"}))
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_flag("--changes", options.changes,
                   "Write only the rows that an increment has changed, and the "
                   "keys that it has erased");
}

void AddReadCheckpoint(Commands& commands) {
  const auto [command, options] =
      commands.Add("read-checkpoint", ReadCheckpoint,
                   "Serves the Python package's Checkpoint");
  command.group("");  // Hides it.
  AddLocation(command, "path", commands.arguments().checkpoint, "")->required();
  command.add_option("table", commands.arguments().table);
  command.add_flag("--attachment", options.attachment);
  AddWhatToExport(command, options);
}

}  // namespace

void AddExportCommand(Commands& commands) {
  Arguments& arguments = commands.arguments();
  const auto [command, options] = commands.Add(
      "export", Export, "Write a table's rows to a file", Commands::kPatient);
  AddTableName(command, arguments);
  AddPath(command, "file", options.file.path,
          "The file to write or replace; it is gzipped if it ends in .gz")
      ->required();
  AddChoice(
      command, "--format", options.file.format,
      std::span(formats::kFormatNames).first(formats::kWritableFormats),
      "By default from the name: .npy, .csv, .tsv, .parquet, .safetensors, "
      ".frozen, .pt for torch, or .vec or .txt for word2vec");
  AddChoice(command, "--dtype", options.precision, kPrecisionNames,
            "For frozen, the type of the weights; the table's own by default")
      ->envname("SHERWOOD_EXPORT_DTYPE");
  AddPath(command, "--keys", options.file.keys_path,
          "For npy, the file of keys; NAME.keys.npy for NAME.npy by default");
  AddLocation(command, "--from-checkpoint", arguments.checkpoint,
              "Read this checkpoint, in a folder or at s3://, with no server")
      ->type_name("DIR");
  AddWhatToExport(command, options);
  AddReadCheckpoint(commands);
}

}  // namespace sherwood::cli
