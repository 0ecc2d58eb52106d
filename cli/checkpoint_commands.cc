// Saving, listing, deleting, verifying and folding checkpoints.

#include "cli/checkpoint_commands.h"

#include "absl/strings/escaping.h"
#include "cli/checkpoint_view.h"
#include "cli/command_support.h"
#include "cli/interruptible.h"
#include "cli/open_checkpoint.h"
#include "cli/progress_bar.h"
#include "cli/text_table.h"
#include "storage/checkpoint/fold.h"

namespace sherwood::cli {

namespace {

CheckpointInfo InfoOf(const std::string& name, const Manifest& manifest) {
  CheckpointInfo info = {.name = name,
                         .time = std::chrono::system_clock::time_point(
                             std::chrono::microseconds(manifest.time_us)),
                         .bytes = manifest.bytes(),
                         .metadata = manifest.metadata};
  for (const Manifest::Table& table : manifest.tables)
    info.tables.push_back({table.config, table.usage.rows, table.base.name});
  return info;
}

std::vector<Checkpoint::Selection> EveryTableOf(const Checkpoint& checkpoint) {
  std::vector<Checkpoint::Selection> selections;
  for (const Manifest::Table& table : checkpoint.manifest().tables)
    selections.push_back({table.config.name});
  return selections;
}

}  // namespace

absl::Status Save(const Arguments& arguments, SaveOptions options) {
  options.tables = arguments.tables;
  for (const std::string& entry : arguments.metadata) {
    const size_t equals = entry.find('=');
    if (equals == std::string::npos)
      return Invalid("--metadata takes NAME=VALUE, not '",
                     absl::CHexEscape(entry), "'");
    options.metadata[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  const Interruptible interruptible;  // A save that fails is cancelled.
  ASSIGN_OR_RETURN(const CheckpointInfo info,
                   WithBar("Saving", [&](const OnProgress& on_progress) {
                     return client.Save(arguments.checkpoint, options,
                                        on_progress);
                   }));
  PrintCheckpoint(arguments, "Saved", info);
  return absl::OkStatus();
}

absl::Status Checkpoints(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(std::vector<CheckpointInfo> infos,
                   client.admin().ListCheckpoints());
  if (!arguments.checkpoint.empty()) {
    RETURN_IF_ERROR(CheckName(arguments.checkpoint, "checkpoint"));
    const auto found =
        std::ranges::find(infos, arguments.checkpoint, &CheckpointInfo::name);
    if (found == infos.end())
      return absl::NotFoundError("there is no checkpoint '" +
                                 arguments.checkpoint + "'");
    if (found->status.ok()) PrintCheckpoint(arguments, "Checkpoint", *found);
    return found->status;
  }
  std::ranges::stable_sort(infos, {}, &CheckpointInfo::time);
  TextTable text(
      {"NAME", "TIME", "TABLES", "ROWS", "SIZE", "INCREMENT ON", "METADATA"});
  Json json = Json::array();
  for (const CheckpointInfo& info : infos) {
    text.Add(CheckpointRow(info));
    json.push_back(CheckpointJson(info));
  }
  Print(arguments, json,
        infos.empty() ? "There are no checkpoints.\n" : text.ToString());
  return absl::OkStatus();
}

absl::Status DeleteCheckpoint(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  RETURN_IF_ERROR(client.admin().DeleteCheckpoint(arguments.checkpoint));
  Print(arguments, {{"deleted", arguments.checkpoint}},
        "Deleted checkpoint '" + arguments.checkpoint + "'.\n");
  return absl::OkStatus();
}

absl::Status Verify(const Arguments& arguments) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenCheckpoint(arguments.checkpoint));
  const Manifest& manifest = checkpoint.manifest();
  const auto selections = EveryTableOf(checkpoint);
  ASSIGN_OR_RETURN(const uint64_t total, checkpoint.PartBytes(selections));
  RETURN_IF_ERROR(WithBar("Verifying", [&](const OnProgress& on_progress) {
    uint64_t done = 0;
    const auto on_read = [&](uint64_t bytes) {
      on_progress(done += bytes, total + manifest.attached_bytes);
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(checkpoint.VerifyAttachment(on_read));
    return checkpoint.Verify(selections, on_read);
  }));
  PrintCheckpoint(arguments, "Verified",
                  InfoOf(checkpoint.ref().name, manifest));
  return absl::OkStatus();
}

absl::Status Fold(const Arguments& arguments) {
  const Interruptible interruptible;
  ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenCheckpoint(arguments.checkpoint));
  ASSIGN_OR_RETURN(const uint64_t total,
                   checkpoint.FileBytes(EveryTableOf(checkpoint)));
  ASSIGN_OR_RETURN(const Manifest folded,
                   WithBar("Folding", [&](const OnProgress& on_progress) {
                     uint64_t done = 0;
                     return sherwood::Fold(checkpoint, [&](uint64_t bytes) {
                       on_progress(std::min(done += bytes, total), total);
                       return Within("the checkpoint is as it was",
                                     Interruptible::Check());
                     });
                   }));
  PrintCheckpoint(
      arguments,
      checkpoint.manifest().is_increment() ? "Folded" : "Nothing to fold in",
      InfoOf(checkpoint.ref().name, folded));
  return absl::OkStatus();
}

}  // namespace sherwood::cli
