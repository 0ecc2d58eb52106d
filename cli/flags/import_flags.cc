// The flags of `import`.

#include "cli/flags/flags.h"
#include "cli/import_command.h"

namespace sherwood::cli {

void AddImportCommand(Commands& commands) {
  Arguments& arguments = commands.arguments();
  const auto options = std::make_shared<ImportOptions>();
  CLI::App& command = commands.Add(
      "import",
      [options](const Arguments& all) { return Import(all, *options); },
      "Load rows from a file, creating the table if needed",
      Commands::kPatient);
  AddTableName(command, arguments);
  AddPath(command, "file", options->file.path,
          "A file, gzipped or not, or a Paddle table's folder")
      ->required();
  AddChoice(command, "--format", options->file.format, formats::kFormatNames,
            "Detected by default; fastText's .vec is word2vec");
  AddPath(command, "--keys", options->file.keys_path,
          "For npy, the file of keys; NAME.keys.npy for NAME.npy by default");
  AddChoice(command, "--key-type", options->key_type, formats::kKeyTypeNames,
            "Strings are hashed; by default, integer if every key is one");
  AddChoice(command, "--paddle-rule", options->paddle_rule,
            formats::kPaddleRuleNames,
            "The update rule, which Paddle 2.3 and later need, with --dim");
  AddTableSettings(command, arguments);
  command.footer(
      "The whole file is checked before anything is changed. A new table takes "
      "its\n"
      "width from the file and its settings from the flags; for one that "
      "exists, the\n"
      "flags must be true of it.\n" +
      command.get_footer());
}

}  // namespace sherwood::cli
