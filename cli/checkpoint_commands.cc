#include "cli/checkpoint_commands.h"

#include "absl/strings/escaping.h"
#include "cli/checkpoint_view.h"
#include "cli/command_support.h"
#include "cli/interruptible.h"
#include "cli/open_checkpoint.h"
#include "cli/progress_bar.h"
#include "cli/text_table.h"
#include "s3/open_location.h"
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

absl::StatusOr<CheckpointDirectory> OpenDirectory(const std::string& folder) {
  ASSIGN_OR_RETURN(auto store, OpenLocation(folder));
  return CheckpointDirectory(std::move(store));
}

absl::StatusOr<std::vector<CheckpointInfo>> ListDirectory(
    const CheckpointDirectory& directory) {
  std::vector<CheckpointInfo> infos;
  std::set<CheckpointRef> sound;
  RETURN_IF_ERROR(directory.ForEach(
      [&](const std::string& name, const absl::StatusOr<Manifest>& manifest) {
        const absl::Status status =
            manifest.ok() ? directory.CheckChain({name, manifest->id}, sound)
                          : manifest.status();
        infos.push_back(status.ok() ? InfoOf(name, *manifest)
                                    : CheckpointInfo{name, status});
        return true;
      }));
  return infos;
}

// Given a folder, this also sets `pinned` to the name of its pinned checkpoint,
// if any.
absl::StatusOr<std::vector<CheckpointInfo>> ListCheckpoints(
    const Arguments& arguments, const std::string& folder,
    std::string& pinned) {
  if (folder.empty()) {
    ASSIGN_OR_RETURN(const Client client, Connect(arguments));
    return client.admin().ListCheckpoints();
  }
  ASSIGN_OR_RETURN(const auto directory, OpenDirectory(folder));
  ASSIGN_OR_RETURN(const CheckpointRef pin, directory.Pinned());
  pinned = pin.name;
  return ListDirectory(directory);
}

absl::Status PinAndSay(const Arguments& arguments,
                       const Checkpoint& checkpoint) {
  const CheckpointDirectory& directory = checkpoint.directory();
  RETURN_IF_ERROR(directory.Pin(checkpoint.ref()));
  const CheckpointInfo info =
      InfoOf(checkpoint.ref().name, checkpoint.manifest());
  Print(arguments, {{"pinned", info.name}},
        absl::StrCat("Pinned '", info.name, "', from ", TimeText(info.time),
                     ". Followers of ", directory.store().location(),
                     " serve it once they have loaded it, which `sherwood "
                     "status` on them shows, and until `sherwood unpin`.\n"));
  return absl::OkStatus();
}

bool ShareATable(const CheckpointInfo& one, const CheckpointInfo& other) {
  const auto name_of = [](const CheckpointInfo::Table& table) {
    return table.config.name;
  };
  return std::ranges::find_first_of(one.tables, other.tables, {}, name_of,
                                    name_of) != one.tables.end();
}

}  // namespace

absl::Status Save(const Arguments& arguments, const SaveFlags& flags) {
  SaveOptions options = flags.options;
  options.tables = arguments.tables;
  for (const std::string& entry : flags.metadata) {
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

absl::Status Checkpoints(const Arguments& arguments,
                         const std::string& folder) {
  std::string pinned;
  ASSIGN_OR_RETURN(std::vector<CheckpointInfo> infos,
                   ListCheckpoints(arguments, folder, pinned));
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
    if (info.name == pinned) json.back()["pinned"] = true;
  }
  Print(arguments, json,
        (infos.empty() ? "There are no checkpoints.\n" : text.ToString()) +
            (pinned.empty() ? ""
                            : "Followers are pinned to '" + pinned + "'.\n"));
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

absl::Status Pin(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                   OpenCheckpoint(arguments.checkpoint));
  return PinAndSay(arguments, checkpoint);
}

absl::Status RollBack(const Arguments& arguments, const std::string& folder) {
  ASSIGN_OR_RETURN(const auto directory, OpenDirectory(folder));
  ASSIGN_OR_RETURN(const CheckpointRef pin, directory.Pinned());
  ASSIGN_OR_RETURN(auto infos, ListDirectory(directory));
  std::erase_if(infos, [&](const CheckpointInfo& info) {
    return !info.status.ok() || directory.RealName(info.name) != info.name;
  });
  if (infos.empty())
    return absl::NotFoundError("there is no complete checkpoint in " +
                               directory.store().location());
  std::ranges::stable_sort(infos, {}, &CheckpointInfo::time);
  CheckpointInfo present = infos.back();
  if (pin.id != 0) {
    ASSIGN_OR_RETURN(const Manifest manifest, directory.Read(pin));
    present = InfoOf(pin.name, manifest);
  }
  std::erase_if(infos, [&](const CheckpointInfo& info) {
    return info.time >= present.time || !ShareATable(info, present);
  });
  if (infos.empty())
    return absl::FailedPreconditionError(absl::StrCat(
        "no complete checkpoint before '", present.name, "' has its tables"));
  ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                   Checkpoint::Open(directory, infos.back().name));
  return PinAndSay(arguments, checkpoint);
}

absl::Status Unpin(const Arguments& arguments, const std::string& folder) {
  ASSIGN_OR_RETURN(const auto directory, OpenDirectory(folder));
  const std::string location = directory.store().location();
  const absl::StatusOr<CheckpointRef> pin = directory.Pinned();
  const bool was_pinned = !pin.ok() || pin->id != 0;
  if (was_pinned) {
    RETURN_IF_ERROR(directory.Unpin());
  } else {
    // A mistyped folder must not pass for one that has no pin.
    ASSIGN_OR_RETURN(const auto infos, ListDirectory(directory));
    if (std::ranges::none_of(infos,
                             [](auto& info) { return info.status.ok(); }))
      return absl::NotFoundError("there is no checkpoint in " + location);
  }
  Print(arguments, {{"unpinned", was_pinned}},
        absl::StrCat(was_pinned ? "Unpinned." : "Nothing was pinned.",
                     " Followers of ", location,
                     " serve its newest checkpoint.\n"));
  return absl::OkStatus();
}

}  // namespace sherwood::cli
