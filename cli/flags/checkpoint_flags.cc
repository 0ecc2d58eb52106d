// Saving checkpoints, and keeping them.

#include "cli/checkpoint_commands.h"
#include "cli/flags/flags.h"
#include "cli/salvage_command.h"

namespace sherwood::cli {
namespace {

void AddSaveFlags(CLI::App& command, Arguments& arguments, SaveFlags& flags) {
  SaveOptions& options = flags.options;
  AddTables(command, arguments);
  command.add_flag("--incremental", options.incremental,
                   "Save only what has changed since this job's last save");
  command
      .add_option("--base", options.base,
                  "Save only what has changed since this checkpoint")
      ->type_name("NAME");
  options.job = "command";
  command
      .add_option("--job", options.job,
                  "The job whose chain of increments this save belongs to")
      ->type_name("NAME")
      ->capture_default_str();
  command.add_flag(
      "--overwrite", options.overwrite,
      "Replace a checkpoint of that name, once this one is complete");
  command
      .add_option("--metadata", flags.metadata,
                  "A value to keep with the checkpoint, as in step=100; may be "
                  "repeated")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
}

void AddSalvage(Commands& commands) {
  const auto [command, options] =
      commands.Add("salvage", Salvage,
                   "Make a checkpoint from an elastic cluster's data "
                   "directories, with no server and no etcd");
  AddPath(command, "path", commands.arguments().checkpoint,
          "The new checkpoint's folder, as in saves/rescued")
      ->required();
  command
      .add_option(
          "data-dirs", options.data_dirs,
          "The data directories of all the servers, which must be stopped")
      ->required();
  command.add_flag("--partial", options.partial,
                   "Go on even if some servers' directories are missing");
}

}  // namespace

void AddCheckpointCommands(Commands& commands) {
  Arguments& arguments = commands.arguments();
  const auto [save, save_flags] =
      commands.Add("save", Save, "Save a checkpoint, while training goes on",
                   Commands::kPatient);
  AddSaveFlags(AddCheckpointName(save, arguments), arguments, save_flags);
  const auto [list, listed_folder] = commands.Add(
      "checkpoints", Checkpoints, "List the checkpoints, or show one in full",
      Commands::kPatient);
  list.add_option("name", arguments.checkpoint, "The checkpoint to show");
  AddLocation(list, "--folder", listed_folder,
              "Read this folder or s3:// address, and ask no server")
      ->type_name("DIR");
  AddCheckpointName(
      commands.Add(
          "delete-checkpoint", DeleteCheckpoint,
          "Delete a checkpoint, unless it is pinned or an increment needs it",
          Commands::kPatient),
      arguments);
  const auto add_path = [&](CLI::App& command) {
    AddLocation(command, "path", arguments.checkpoint,
                "The checkpoint's folder, or its s3:// address")
        ->required();
  };
  add_path(commands.Add(
      "verify", Verify,
      "Check every byte of a checkpoint and its bases, with no server"));
  add_path(commands.Add("fold", Fold,
                        "Make an increment a full checkpoint, which needs no "
                        "base, with no server"));
  add_path(commands.Add(
      "pin", Pin,
      "Make a folder's followers serve this checkpoint, and keep it"));
  const auto add_directory = [](std::pair<CLI::App&, std::string&> added) {
    const auto [command, folder] = added;
    AddLocation(command, "dir", folder,
                "The folder of checkpoints, or its s3:// address")
        ->required();
  };
  add_directory(commands.Add(
      "rollback", RollBack,
      "Pin the checkpoint before the pinned one, or before the newest"));
  add_directory(commands.Add(
      "unpin", Unpin,
      "Let a folder's followers serve its newest checkpoint again"));
  AddSalvage(commands);
}

}  // namespace sherwood::cli
