// What the files of flags share. Each adds a family of commands.

#pragma once

#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "cli/arguments.h"
#include "cli/table_settings.h"
#include "program/command_line.h"

namespace sherwood::cli {

class Commands {
 public:
  using Run = std::function<absl::Status(const Arguments&)>;
  // A patient command waits for disks, and giving up would waste its work.
  enum Patience : uint8_t { kPrompt, kPatient };
  struct Chosen {
    Run run;
    Patience patience = kPrompt;
  };

  Commands(CLI::App& app, Arguments& arguments)
      : app_(app), arguments_(arguments) {}

  CLI::App& Add(const char* name, Run run, const char* description,
                Patience patience = kPrompt) {
    return *app_.add_subcommand(name, description)
                ->callback([this, chosen = Chosen{std::move(run), patience}] {
                  chosen_ = chosen;
                })
                ->footer(
                    "'sherwood --help' has the flags that all commands take.");
  }

  // Adds a command that has options of its own, and returns those too.
  template <typename Options>
  std::pair<CLI::App&, Options&> Add(
      const char* name, absl::Status (*run)(const Arguments&, const Options&),
      const char* description, Patience patience = kPrompt) {
    const auto options = std::make_shared<Options>();
    const Run bound = [run, options](const Arguments& arguments) {
      return run(arguments, *options);
    };
    return {Add(name, bound, description, patience), *options};
  }

  Arguments& arguments() { return arguments_; }
  // Once the command line has been parsed. It may have named no command.
  const Chosen& chosen() const { return chosen_; }

 private:
  CLI::App& app_;
  Arguments& arguments_;
  Chosen chosen_;
};

void AddClusterCommands(Commands& commands);
void AddTableCommands(Commands& commands);
void AddCheckpointCommands(Commands& commands);
void AddRestoreCommand(Commands& commands);
void AddImportCommand(Commands& commands);
void AddExportCommand(Commands& commands);
void AddInspectCommands(Commands& commands);

// The flags of `create`.
void AddTableSettings(CLI::App& command, TableFlags& flags);

inline CLI::App& AddYes(CLI::App& command, Arguments& arguments) {
  command.add_flag("-y,--yes", arguments.yes, "Do not ask for confirmation");
  return command;
}

inline void AddTables(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--tables", arguments.tables,
                  "Only these tables, separated by commas")
      ->delimiter(',')
      ->allow_extra_args(false);
}

inline CLI::App& AddTableName(CLI::App& command, Arguments& arguments) {
  command.add_option("table", arguments.table, "The table's name")->required();
  return command;
}

inline CLI::App& AddCheckpointName(CLI::App& command, Arguments& arguments) {
  command.add_option("name", arguments.checkpoint, "The checkpoint's name")
      ->required();
  return command;
}

}  // namespace sherwood::cli
