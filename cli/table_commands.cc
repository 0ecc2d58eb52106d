#include "cli/table_commands.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "cli/command_support.h"
#include "cli/formats/cells.h"
#include "cli/interruptible.h"
#include "cli/progress_bar.h"
#include "cli/table_view.h"
#include "cli/text_table.h"
#include "client/alter_table.h"
#include "client/describe_servers.h"
#include "core/settings.h"
#include "sherwood/client.h"

namespace sherwood::cli {
namespace {

Json ShrunkJson(const Shrunk& shrunk, const TableInfo& table, bool is_dry_run) {
  return {{"table", table.config.name},
          {"removed_rows", shrunk.removed_rows},
          {"removed_waiting_keys", shrunk.removed_waiting_keys},
          {"rows", table.rows},
          {"bytes", table.bytes},
          {"dry_run", is_dry_run}};
}

std::string Describe(const Shrunk& shrunk, const TableInfo& table) {
  return absl::StrCat(CountOf(shrunk.removed_rows, "row"), " and ",
                      CountOf(shrunk.removed_waiting_keys, "waiting key"),
                      " from table '", table.config.name, "'");
}

absl::Status Show(const Arguments& arguments, const Client& client,
                  const std::string& name) {
  ASSIGN_OR_RETURN(const TableInfo table, client.admin().DescribeTable(name));

  Print(arguments, ToJson(table), TableText(table));
  return absl::OkStatus();
}

absl::StatusOr<Key> ParseKey(const std::string& text, bool as_string) {
  if (as_string) return KeyOf(text);
  if (const std::optional<Key> key = formats::ParseIntegerKey(text))
    return *key;
  return Invalid(
      "'", absl::CHexEscape(text),
      "' is not a 64-bit integer; pass --strings to hash keys as strings");
}

}  // namespace

absl::Status Tables(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  if (!arguments.table.empty()) return Show(arguments, client, arguments.table);
  ASSIGN_OR_RETURN(const std::vector<TableInfo> tables,
                   client.admin().ListTables());

  Json json = Json::array();
  for (const TableInfo& table : tables) {
    json.push_back(ToJson(table));
    if (table.missing_shards > 0) {
      std::cerr << "warning: table '" << table.config.name
                << "' is missing from " << table.missing_shards
                << " of the shards\n";
    }
  }
  Print(arguments, json, TablesText(tables));
  return absl::OkStatus();
}

absl::Status Create(const Arguments& arguments, const TableFlags& flags) {
  ASSIGN_OR_RETURN(const TableConfig config,
                   WithFlags(flags, TableConfig{arguments.table}));
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  RETURN_IF_ERROR(client.CreateTable(config).status());
  return Show(arguments, client, arguments.table);
}

absl::Status Alter(const Arguments& arguments, const TableFlags& flags) {
  if (flags.settings.empty() && !flags.HasRetention() && !flags.spill)
    return Invalid("name a setting to change, such as --lr 0.01");
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const Table table, client.OpenTable(arguments.table));
  Alteration alteration = {.spill = flags.spill};
  if (!flags.settings.empty()) {
    Optimizer& optimizer =
        alteration.optimizer.emplace(table.config().optimizer);
    RETURN_IF_ERROR(
        ApplySettings(flags, SettingsOf(optimizer), KindName(optimizer)));
  }
  if (flags.HasRetention()) {
    ASSIGN_OR_RETURN(alteration.retention,
                     WithFlags(flags, table.config().retention));
  }
  RETURN_IF_ERROR(internal::AlterTable(client, arguments.table, alteration));
  return Show(arguments, client, arguments.table);
}

absl::Status Copy(const Arguments& arguments, const TableFlags& flags) {
  const Interruptible interruptible;
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const Table source, client.OpenTable(arguments.table));
  TableConfig config = source.config();
  config.name = arguments.new_name;
  ASSIGN_OR_RETURN(config, WithFlags(flags, config));
  RETURN_IF_ERROR(WithBar("Copying", [&](const OnProgress& on_progress) {
    return client.admin().CopyTable(arguments.table, config, on_progress);
  }));
  return Show(arguments, client, arguments.new_name);
}

absl::Status Rename(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  RETURN_IF_ERROR(
      client.admin().RenameTable(arguments.table, arguments.new_name));
  Print(arguments, {{"renamed", arguments.table}, {"to", arguments.new_name}},
        absl::StrCat("Renamed table '", arguments.table, "' to '",
                     arguments.new_name, "'.\n"));
  return absl::OkStatus();
}

absl::Status Shrink(const Arguments& arguments, const ShrinkOptions& options) {
  if (options.max_age_seconds == 0 && options.min_count == 0)
    return Invalid(
        "say which rows to keep, with a --max-age-seconds or --min-count above "
        "0");
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  const Admin admin = client.admin();
  if (options.dry_run || AsksFirst(arguments)) {
    ShrinkOptions preview = options;
    preview.dry_run = true;
    ASSIGN_OR_RETURN(const Shrunk shrunk,
                     admin.ShrinkTable(arguments.table, preview));
    ASSIGN_OR_RETURN(const TableInfo table,
                     admin.DescribeTable(arguments.table));
    const std::string text =
        absl::StrCat("This would remove ", Describe(shrunk, table),
                     ", which has ", CountOf(table.rows, "row"), ".\n");
    if (options.dry_run) {
      Print(arguments, ShrunkJson(shrunk, table, /*is_dry_run=*/true), text);
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(Ask(text));
  }
  ASSIGN_OR_RETURN(const Shrunk shrunk,
                   admin.ShrinkTable(arguments.table, options));
  ASSIGN_OR_RETURN(const TableInfo table, admin.DescribeTable(arguments.table));
  Print(arguments, ShrunkJson(shrunk, table, /*is_dry_run=*/false),
        absl::StrCat("Removed ", Describe(shrunk, table), ", which now has ",
                     CountOf(table.rows, "row"), " in ",
                     HumanBytes(table.bytes), ".\n"));
  return absl::OkStatus();
}

absl::Status Drop(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  if (AsksFirst(arguments)) {
    // A list has even a table that a server has lost, or failed to restore.
    ASSIGN_OR_RETURN(const auto tables, client.admin().ListTables());
    for (const TableInfo& table : tables) {
      if (table.config.name != arguments.table) continue;
      RETURN_IF_ERROR(
          Ask(absl::StrCat("This would delete table '", arguments.table,
                           "' and its ", CountOf(table.rows, "row"), ".\n")));
    }
  }
  RETURN_IF_ERROR(client.admin().DropTable(arguments.table));
  Print(arguments, {{"dropped", arguments.table}},
        "Dropped table '" + arguments.table + "'.\n");
  return absl::OkStatus();
}

absl::Status Get(const Arguments& arguments, const GetOptions& options) {
  std::vector<Key> keys;
  for (const std::string& text : options.keys) {
    ASSIGN_OR_RETURN(keys.emplace_back(), ParseKey(text, options.strings));
  }
  ClientOptions client_options = OptionsOf(arguments);
  client_options.wire_dtype = options.wire_dtype.value_or(Dtype::kFloat32);
  ASSIGN_OR_RETURN(const Client client,
                   Client::Connect(arguments.servers, client_options));
  ASSIGN_OR_RETURN(const Table table, client.OpenTable(arguments.table));
  std::vector<float> rows(keys.size() * table.dim());
  const auto found = std::make_unique<bool[]>(keys.size());
  RETURN_IF_ERROR(table.Pull(keys, rows, PullMode::kTraining,
                             {.found = {found.get(), keys.size()}}));

  const char* absent =
      HasAdmission(table.config().retention) ? "not admitted" : "initial";
  if (internal::HasFollowers(client)) absent = "absent";
  TextTable text({"KEY", "ROW", "WEIGHTS"});
  Json json = Json::array();
  for (size_t i = 0; i < keys.size(); ++i) {
    const std::span<const float> row =
        std::span(rows).subspan(i * table.dim(), table.dim());
    text.Add({options.keys[i], found[i] ? "stored" : absent,
              absl::StrJoin(row, " ", [](std::string* out, float value) {
                *out += ToString(value);
              })});
    Json weights = Json::array();
    for (const float value : row) weights.push_back(ToJson(value));
    json.push_back({{"key", std::to_string(keys[i])},
                    {"found", found[i]},
                    {"weights", weights}});
  }
  Print(arguments, json, text.ToString());
  return absl::OkStatus();
}

}  // namespace sherwood::cli
