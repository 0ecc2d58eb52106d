// Saving checkpoints, and keeping them.

#include "cli/checkpoint_commands.h"
#include "cli/flags/flags.h"

namespace sherwood::cli {
namespace {

void AddSaveFlags(CLI::App& command, Arguments& arguments,
                  SaveOptions& options) {
  AddTables(command, arguments);
  command.add_flag("--incremental", options.incremental,
                   "Only what has changed since this job's last save");
  command
      .add_option("--base", options.base,
                  "Only what has changed since this checkpoint")
      ->type_name("NAME");
  options.job = "command";
  command
      .add_option("--job", options.job,
                  "Whose chain of increments it belongs to")
      ->type_name("NAME")
      ->capture_default_str();
  command.add_flag("--overwrite", options.overwrite,
                   "Replace a checkpoint of that name, once this one is whole");
  command
      .add_option("--metadata", arguments.metadata,
                  "To keep with it, as in step=100; may be repeated")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
}

void AddSalvageFlags(CLI::App& command, Arguments& arguments) {
  AddPath(command, "path", arguments.checkpoint,
          "The new checkpoint's folder, as in saves/rescued")
      ->required();
  command
      .add_option("data-dirs", arguments.data_dirs,
                  "Those of all the servers, which must be stopped")
      ->required();
  command.add_flag("--partial", arguments.partial,
                   "Go on even if some servers' directories are missing");
}

}  // namespace

void AddCheckpointCommands(Commands& commands) {
  Arguments& arguments = commands.arguments();
  const auto options = std::make_shared<SaveOptions>();
  CLI::App& save = commands.Add(
      "save", [options](const Arguments& all) { return Save(all, *options); },
      "Save a checkpoint, while training goes on", Commands::kPatient);
  AddSaveFlags(AddCheckpointName(save, arguments), arguments, *options);
  CLI::App& list = commands.Add("checkpoints", Checkpoints,
                                "List the checkpoints, or show one in full",
                                Commands::kPatient);
  list.add_option("name", arguments.checkpoint, "The checkpoint to show");
  AddLocation(list, "--folder", arguments.checkpoint_dir,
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
  const auto add_directory = [&](CLI::App& command) {
    AddLocation(command, "dir", arguments.checkpoint_dir,
                "The folder of checkpoints, or its s3:// address")
        ->required();
  };
  add_directory(commands.Add(
      "rollback", RollBack,
      "Pin the checkpoint before the pinned one, or before the newest"));
  add_directory(commands.Add(
      "unpin", Unpin,
      "Let a folder's followers serve its newest checkpoint again"));
  AddSalvageFlags(
      commands.Add(
          "salvage", Salvage,
          "Make a checkpoint from an elastic cluster's data directories, with "
          "no server and no etcd"),
      arguments);
}

}  // namespace sherwood::cli
