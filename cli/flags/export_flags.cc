// The flags of `export`.

#include "cli/export_command.h"
#include "cli/flags/flags.h"

namespace sherwood::cli {

void AddExportCommand(Commands& commands) {
  Arguments& arguments = commands.arguments();
  const auto options = std::make_shared<ExportOptions>();
  CLI::App& command = commands.Add(
      "export",
      [options](const Arguments& all) { return Export(all, *options); },
      "Write a table's keys and weights to a file", Commands::kPatient);
  AddTableName(command, arguments);
  AddPath(command, "file", options->file.path,
          "Replaced if it exists, and gzipped if it ends in .gz")
      ->required();
  AddChoice(command, "--format", options->file.format,
            std::span(formats::kFormatNames).first(formats::kWritableFormats),
            "By default from the name: .npy, .csv, .tsv, or .vec or .txt for "
            "word2vec");
  AddPath(command, "--keys", options->file.keys_path,
          "For npy, the file of keys; NAME.keys.npy for NAME.npy by default");
  AddPath(command, "--from-checkpoint", arguments.checkpoint,
          "Read this checkpoint's folder, with no server")
      ->type_name("DIR");
}

}  // namespace sherwood::cli
