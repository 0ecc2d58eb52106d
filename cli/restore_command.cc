#include "cli/restore_command.h"

#include "base/status.h"
#include "cli/checkpoint_view.h"
#include "cli/interruptible.h"
#include "cli/progress_bar.h"
#include "cli/text_table.h"

namespace sherwood::cli {
namespace {

bool IsChosen(const Arguments& arguments, const std::string& table) {
  return arguments.tables.empty() ||
         std::ranges::count(arguments.tables, table) > 0;
}

absl::StatusOr<std::map<std::string, std::string>> NewNames(
    const Arguments& arguments, const RestoreFlags& flags) {
  std::map<std::string, std::string> names;
  if (flags.new_names.empty()) return names;
  if (flags.new_names.size() != arguments.tables.size())
    return Invalid("--as takes one name for each of the --tables");
  for (size_t i = 0; i < arguments.tables.size(); ++i) {
    if (!names.emplace(arguments.tables[i], flags.new_names[i]).second)
      return Invalid("--tables has '", arguments.tables[i], "' twice");
  }
  return names;
}

std::string NameAfter(const RestoreOptions& options, const std::string& table) {
  const auto found = options.new_names.find(table);
  return found == options.new_names.end() ? table : found->second;
}

// Asks for confirmation, unless no table would be replaced.
absl::Status AskToRestore(const Arguments& arguments,
                          const RestoreOptions& options, const Admin& admin) {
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
      if (name != NameAfter(options, saved.config.name) ||
          !IsChosen(arguments, saved.config.name))
        continue;
      text.Add({name, WithCommas(table.rows), WithCommas(saved.rows)});
      replaces = true;
    }
  }
  if (!replaces) return absl::OkStatus();
  return Ask(absl::StrCat(
      "This would take these tables back to ", TimeText(checkpoint->time),
      ", and undo every write to them since:\n", text.ToString()));
}

}  // namespace

absl::Status Restore(const Arguments& arguments, const RestoreFlags& flags) {
  RestoreOptions options = flags.options;
  options.tables = arguments.tables;
  ASSIGN_OR_RETURN(options.new_names, NewNames(arguments, flags));
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  if (AsksFirst(arguments))
    RETURN_IF_ERROR(AskToRestore(arguments, options, client.admin()));
  const Interruptible interruptible;
  ASSIGN_OR_RETURN(CheckpointInfo info,
                   WithBar("Restoring", [&](const OnProgress& on_progress) {
                     return client.Restore(arguments.checkpoint, options,
                                           on_progress);
                   }));
  std::erase_if(info.tables, [&](const CheckpointInfo::Table& table) {
    return !IsChosen(arguments, table.config.name);
  });
  for (CheckpointInfo::Table& table : info.tables)
    table.config.name = NameAfter(options, table.config.name);
  PrintCheckpoint(arguments,
                  options.weights_only ? "Restored the weights of" : "Restored",
                  info);
  return absl::OkStatus();
}

}  // namespace sherwood::cli
