// The flags of `restore`.

#include "cli/flags/flags.h"
#include "cli/restore_command.h"

namespace sherwood::cli {

void AddRestoreCommand(Commands& commands) {
  Arguments& arguments = commands.arguments();
  const auto [command, flags] =
      commands.Add("restore", Restore, "Replace tables with a checkpoint's",
                   Commands::kPatient);
  AddYes(AddCheckpointName(command, arguments), arguments);
  AddTables(command, arguments);
  command
      .add_option("--as", flags.new_names,
                  "Restore the --tables under these names instead")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_flag("--weights-only", flags.options.weights_only,
                   "Leave optimizer state out, for serving");
  command.add_flag("--live", flags.options.live,
                   "Update tables that exist row by row, while pulls go on");
}

}  // namespace sherwood::cli
