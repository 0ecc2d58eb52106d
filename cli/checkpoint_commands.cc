// Saving, restoring, listing, deleting and verifying checkpoints.

#include <ctime>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "cli/command_support.h"
#include "cli/open_checkpoint.h"
#include "cli/progress_bar.h"
#include "cli/text_table.h"
#include "core/printable.h"

namespace sherwood::cli {
namespace {

std::string TimeText(std::chrono::system_clock::time_point time) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
  std::tm parts = {};
  char text[32] = {};
  if (gmtime_r(&seconds, &parts) != nullptr)
    std::strftime(text, sizeof(text), "%FT%TZ", &parts);
  return text;
}

std::string MetadataText(const CheckpointInfo& info) {
  return absl::StrJoin(info.metadata, " ",
                       [](std::string* out, const auto& entry) {
                         absl::StrAppend(out, absl::CHexEscape(entry.first),
                                         "=", Printable(entry.second));
                       });
}

Json CheckpointJson(const CheckpointInfo& info) {
  if (!info.status.ok())
    return {{"name", info.name}, {"error", std::string(info.status.message())}};
  Json tables = Json::array();
  for (const auto& [config, rows, base] : info.tables) {
    tables.push_back({{"name", config.name},
                      {"dim", config.dim},
                      {"rows", rows},
                      {"base", base.empty() ? Json() : Json(base)}});
  }
  return {{"name", info.name},
          {"time", TimeText(info.time)},
          {"bytes", info.bytes},
          {"metadata", info.metadata},
          {"tables", tables}};
}

void PrintCheckpoint(const Arguments& arguments, const char* verb,
                     const CheckpointInfo& info) {
  TextTable tables({"TABLE", "DIM", "ROWS", "INCREMENT ON", "OPTIMIZER"});
  for (const auto& [config, rows, base] : info.tables) {
    tables.Add({config.name, std::to_string(config.dim), WithCommas(rows),
                base.empty() ? "-" : base, ToString(config.optimizer)});
  }
  Print(arguments, CheckpointJson(info),
        absl::StrCat(verb, " '", info.name, "': ", HumanBytes(info.bytes),
                     ", from ", TimeText(info.time),
                     info.metadata.empty() ? "" : ", ", MetadataText(info),
                     "\n", tables.ToString()));
}

std::vector<std::string> RowFor(const CheckpointInfo& info) {
  if (!info.status.ok())
    return {
        info.name, "-", "-", "-", "-", "-", std::string(info.status.message())};
  uint64_t rows = 0;
  std::set<std::string> bases;
  for (const CheckpointInfo::Table& table : info.tables) {
    rows += table.rows;
    if (!table.base.empty()) bases.insert(table.base);
  }
  return {info.name,
          TimeText(info.time),
          WithCommas(info.tables.size()),
          WithCommas(rows),
          HumanBytes(info.bytes),
          bases.empty() ? "-" : absl::StrJoin(bases, ","),
          MetadataText(info)};
}

bool IsChosen(const Arguments& arguments, const std::string& table) {
  return arguments.tables.empty() ||
         std::ranges::count(arguments.tables, table) > 0;
}

// It asks nothing if no table would be replaced.
absl::Status AskToRestore(const Arguments& arguments, const Admin& admin) {
  ASSIGN_OR_RETURN(const auto checkpoints, admin.ListCheckpoints());
  ASSIGN_OR_RETURN(const auto tables, admin.ListTables());
  const auto checkpoint = std::ranges::find(checkpoints, arguments.checkpoint,
                                            &CheckpointInfo::name);
  if (checkpoint == checkpoints.end()) return absl::OkStatus();
  TextTable text({"TABLE", "ROWS NOW", "ROWS AFTER"});
  bool replaces = false;
  for (const CheckpointInfo::Table& saved : checkpoint->tables) {
    for (const TableInfo& table : tables) {
      const std::string& name = table.config.name;
      if (name != saved.config.name || !IsChosen(arguments, name)) continue;
      text.Add({name, WithCommas(table.rows), WithCommas(saved.rows)});
      replaces = true;
    }
  }
  if (!replaces) return absl::OkStatus();
  return Ask(absl::StrCat(
      "This would take these tables back to ", TimeText(checkpoint->time),
      ", and undo every write to them since:\n", text.ToString()));
}

// Runs a save or a restore under a progress bar, which is gone when it returns.
template <typename Work>
auto WithBar(const char* label, Work work) {
  ProgressBar bar(label);
  return work(std::bind_front(&ProgressBar::Update, &bar));
}

}  // namespace

absl::Status Save(const Arguments& arguments) {
  SaveOptions options = {
      arguments.tables, arguments.incremental, {}, arguments.overwrite};
  for (const std::string& entry : arguments.metadata) {
    const size_t equals = entry.find('=');
    if (equals == std::string::npos)
      return Invalid("--metadata takes NAME=VALUE, not '",
                     absl::CHexEscape(entry), "'");
    options.metadata[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const CheckpointInfo info,
                   WithBar("Saving", [&](const OnProgress& on_progress) {
                     return client.Save(arguments.checkpoint, options,
                                        on_progress);
                   }));
  PrintCheckpoint(arguments, "Saved", info);
  return absl::OkStatus();
}

absl::Status Restore(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  if (AsksFirst(arguments))
    RETURN_IF_ERROR(AskToRestore(arguments, client.admin()));
  ASSIGN_OR_RETURN(
      CheckpointInfo info,
      WithBar("Restoring", [&](const OnProgress& on_progress) {
        return client.Restore(
            arguments.checkpoint,
            {arguments.tables, arguments.weights_only, arguments.live},
            on_progress);
      }));
  std::erase_if(info.tables, [&](const CheckpointInfo::Table& table) {
    return !IsChosen(arguments, table.config.name);
  });
  PrintCheckpoint(
      arguments,
      arguments.weights_only ? "Restored the weights of" : "Restored", info);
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
    text.Add(RowFor(info));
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
  CheckpointInfo info = {.name = checkpoint.ref().name,
                         .time = std::chrono::system_clock::time_point(
                             std::chrono::microseconds(manifest.time_us)),
                         .bytes = manifest.bytes(),
                         .metadata = manifest.metadata};
  std::vector<Checkpoint::Selection> selections;
  for (const Manifest::Table& table : manifest.tables) {
    selections.push_back({table.config.name});
    info.tables.push_back({table.config, table.usage.rows, table.base.name});
  }
  ASSIGN_OR_RETURN(const uint64_t total, checkpoint.FileBytes(selections));
  RETURN_IF_ERROR(WithBar("Verifying", [&](const OnProgress& on_progress) {
    uint64_t done = 0;
    const auto on_read = [&](uint64_t bytes) {
      on_progress(done += bytes, total + manifest.attached_bytes);
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(checkpoint.VerifyAttachment(on_read));
    return checkpoint.Verify(selections, on_read);
  }));
  PrintCheckpoint(arguments, "Verified", info);
  return absl::OkStatus();
}

}  // namespace sherwood::cli
