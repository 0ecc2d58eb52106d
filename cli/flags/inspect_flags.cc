// The flags of `inspect` and `diff`.

#include "cli/flags/flags.h"
#include "cli/inspect/commands.h"

namespace sherwood::cli {
namespace {

void AddTop(CLI::App& command, uint32_t& top, const char* help) {
  command.add_option("--top", top, help)
      ->check(CLI::Range(0, 64))
      ->capture_default_str();
}

void AddInspect(Commands& commands) {
  const auto [command, options] = commands.Add(
      "inspect", Inspect,
      "Show a table's counts, ages, norms, hottest keys, dead rows and rank",
      Commands::kPatient);
  AddTableName(command, commands.arguments());
  AddLocation(command, "--from-checkpoint", commands.arguments().checkpoint,
              "Read this checkpoint, with no server")
      ->type_name("PATH");
  CLI::Option* sample =
      command
          .add_option("--sample", options.sample,
                      "About how many rows to read: 200,000 by default, or "
                      "fewer if they are wide")
          ->check(CLI::Range(uint64_t{100}, UINT64_MAX).description(""));
  command.add_flag("--all", options.all, "Read every row")->excludes(sample);
  AddTop(command, options.top, "How many of the hottest keys to list");
  AddPath(command, "--html", options.html_path,
          "Also write the report as one web page, with plots")
      ->type_name("FILE");
  AddPath(command, "--text", options.text_path,
          "Also write the report as plain text")
      ->type_name("FILE");
}

void AddDiff(Commands& commands) {
  const auto [command, options] =
      commands.Add("diff", Diff, "Compare two checkpoints, with no server");
  AddLocation(command, "before", options.before,
              "A checkpoint's folder, or its s3:// address")
      ->required();
  AddLocation(command, "after", options.after,
              "The checkpoint to compare it with")
      ->required();
  AddTables(command, commands.arguments());
  AddTop(command, options.top, "How many of the keys that moved most to list");
  AddSize(command, "--memory", options.memory_bytes,
          "About how much memory to use for rows; 512MiB by default");
}

}  // namespace

void AddInspectCommands(Commands& commands) {
  AddInspect(commands);
  AddDiff(commands);
}

}  // namespace sherwood::cli
