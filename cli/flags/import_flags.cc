// The flags of `import`.

#include "cli/flags/flags.h"
#include "cli/import_command.h"

namespace sherwood::cli {

void AddImportCommand(Commands& commands) {
  Arguments& arguments = commands.arguments();
  const auto [command, options] = commands.Add(
      "import", Import, "Load rows from a file, creating the table if needed",
      Commands::kPatient);
  formats::SourceOptions& source = options.source;
  AddTableName(command, arguments);
  AddPath(command, "file", source.location.path,
          "A file, gzipped or not, or a folder of Paddle's or Parquet files")
      ->required();
  AddChoice(command, "--format", source.location.format, formats::kFormatNames,
            "Detected by default; fastText's .vec is word2vec");
  AddPath(command, "--keys", source.location.keys_path,
          "For npy, the file of keys; NAME.keys.npy for NAME.npy by default");
  AddChoice(command, "--key-type", source.key_type, formats::kKeyTypeNames,
            "String keys are hashed; by default, as the file declares, or "
            "integer if every key is one");
  const auto set_separator = [&source](const std::string& name) {
    if (name == "tab" || name == "\\t") {
      source.separator = '\t';
    } else if (name == "space") {
      source.separator = ' ';
    } else if (name.size() == 1) {
      source.separator = name[0];
    } else {
      throw CLI::ValidationError(
          "--separator takes tab, space or one character");
    }
  };
  command.add_option_function<std::string>(
      "--separator", set_separator,
      "The separator of columns in text: tab, space or one character");
  AddChoice(command, "--header", source.header, std::array{"no", "yes"},
            "Whether the text has a line of headings");
  command.add_option("--key-column", source.key_column,
                     "Where the keys are: a heading, a tensor's name, a number "
                     "from 1, or none to number the rows from 0");
  command
      .add_option("--value-columns", source.value_columns,
                  "The columns of weights, by heading or by number from 1; the "
                  "other columns are left out")
      ->type_name("FIRST:LAST");
  command.add_option(
      "--tensor", source.tensor,
      "For safetensors and torch, the tensor that has the weights");
  command.add_option(
      "--paddle-rule", source.paddle_rule,
      "For Paddle 2.3 and later, with --dim: naive, adagrad, std_adagrad, adam "
      "or shared_adam; or embed_w's and embedx's, as in adagrad,adam");
  AddTableSettings(command, options.table);
  command.footer(
      "The whole file is checked before anything is changed. A new table takes "
      "its\n"
      "width from the file and its settings from the flags; for one that "
      "exists, the\n"
      "flags must be true of it.\n" +
      command.get_footer());
}

}  // namespace sherwood::cli
