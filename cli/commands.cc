#include "cli/commands.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "cli/command_support.h"
#include "cli/formats/cells.h"
#include "cli/interruptible.h"
#include "cli/progress_bar.h"
#include "cli/spill_view.h"
#include "cli/text_table.h"
#include "client/alter_table.h"
#include "client/describe_servers.h"
#include "core/settings.h"
#include "sherwood/client.h"

namespace sherwood::cli {
namespace {

// Through its shortest text, or 0.1 would print as 0.10000000149.
Json ToJson(float value) { return std::stod(ToString(value)); }

template <typename Choice>
Json ChoiceToJson(Choice choice) {
  Json json = {{"kind", KindName(choice)}};
  for (const Setting& setting : SettingsOf(choice))
    json[setting.name] = ToJson(*setting.value);
  return json;
}

Json ToJson(const Retention& retention) {
  return {{"min_count", retention.min_count},
          {"admit_probability", ToJson(retention.admit_probability)},
          {"ttl_seconds", retention.ttl_seconds},
          {"max_rows", retention.max_rows},
          {"eviction", ToString(retention.eviction)},
          {"half_life_seconds", retention.half_life_seconds}};
}

// 64-bit keys and seeds are strings, since many readers round large numbers.
Json ToJson(const TableInfo& table) {
  const TableConfig& config = table.config;
  return {{"name", config.name},
          {"dim", config.dim},
          {"optimizer", ChoiceToJson(config.optimizer)},
          {"initializer", ChoiceToJson(config.initializer)},
          {"seed", std::to_string(config.seed.value_or(0))},
          {"layout", ToString(config.layout)},
          {"dtype", ToString(config.dtype)},
          {"retention", ToJson(config.retention)},
          {"rows", table.rows},
          {"waiting_keys", table.waiting_keys},
          {"evicted_rows", table.evicted_rows},
          {"bytes", table.bytes},
          {"waiting_bytes", table.waiting_bytes},
          {"missing_shards", table.missing_shards},
          {"spill", config.spill},
          {"hot_rows", table.rows - table.cold_rows},
          {"cold_rows", table.cold_rows},
          {"hot_hits", table.hits.hot},
          {"cold_hits", table.hits.cold},
          {"hit_rate", HitRateJson(table.hits)},
          {"disk_bytes", table.disk_bytes}};
}

Json ToJson(const Shrunk& shrunk, const TableInfo& table, bool is_dry_run) {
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

std::string BytesPerRow(const TableInfo& table) {
  return table.rows == 0
             ? "-"
             : WithCommas((table.bytes - table.waiting_bytes) / table.rows);
}

absl::Status Show(const Arguments& arguments, const Client& client,
                  const std::string& name) {
  ASSIGN_OR_RETURN(const TableInfo table, client.admin().DescribeTable(name));
  TextTable text({"name", table.config.name});
  text.Add({"dim", std::to_string(table.config.dim)});
  text.Add({"optimizer", ToString(table.config.optimizer)});
  text.Add({"initializer", ToString(table.config.initializer)});
  text.Add({"seed", std::to_string(table.config.seed.value_or(0))});
  text.Add({"layout", ToString(table.config.layout)});
  text.Add({"dtype", ToString(table.config.dtype)});
  text.Add({"retention", ToString(table.config.retention)});
  text.Add({"rows", WithCommas(table.rows)});
  text.Add({"waiting keys", WithCommas(table.waiting_keys)});
  text.Add({"evicted rows", WithCommas(table.evicted_rows)});
  text.Add({"memory", HumanBytes(table.bytes)});
  text.Add({"bytes/row", BytesPerRow(table)});
  if (ShowsSpill(table)) {
    text.Add({"spill", table.config.spill ? "on" : "off"});
    text.Add({"hot rows", WithCommas(table.rows - table.cold_rows)});
    text.Add({"cold rows", WithCommas(table.cold_rows)});
    text.Add({"hit rate", HitRateText(table.hits)});
    text.Add({"disk", HumanBytes(table.disk_bytes)});
  }
  Print(arguments, ToJson(table), text.ToString());
  return absl::OkStatus();
}

// It follows the list of all tables, and is empty unless one of them spills.
std::string SpillingTablesText(std::span<const TableInfo> tables) {
  if (std::ranges::none_of(tables, ShowsSpill)) return "";
  TextTable text({"SPILLING", "HOT ROWS", "COLD ROWS", "HIT RATE", "DISK"});
  for (const TableInfo& table : tables) {
    if (!ShowsSpill(table)) continue;
    text.Add({table.config.name, WithCommas(table.rows - table.cold_rows),
              WithCommas(table.cold_rows), HitRateText(table.hits),
              HumanBytes(table.disk_bytes)});
  }
  return "\n" + text.ToString();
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
  TextTable text({"NAME", "DIM", "DTYPE", "ROWS", "WAITING", "EVICTED",
                  "MEMORY", "BYTES/ROW", "RETENTION", "OPTIMIZER"});
  Json json = Json::array();
  for (const TableInfo& table : tables) {
    text.Add({table.config.name, std::to_string(table.config.dim),
              ToString(table.config.dtype), WithCommas(table.rows),
              WithCommas(table.waiting_keys), WithCommas(table.evicted_rows),
              HumanBytes(table.bytes), BytesPerRow(table),
              ToString(table.config.retention),
              ToString(table.config.optimizer)});
    json.push_back(ToJson(table));
    if (table.missing_shards > 0) {
      std::cerr << "warning: table '" << table.config.name
                << "' is missing from " << table.missing_shards
                << " of the shards\n";
    }
  }
  Print(arguments, json,
        tables.empty() ? "There are no tables.\n"
                       : text.ToString() + SpillingTablesText(tables));
  return absl::OkStatus();
}

absl::Status Create(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const TableConfig config,
                   WithFlags(arguments, TableConfig{arguments.table}));
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  RETURN_IF_ERROR(client.CreateTable(config).status());
  return Show(arguments, client, arguments.table);
}

absl::Status Alter(const Arguments& arguments) {
  const bool alters_retention =
      arguments.min_count || arguments.admit_probability ||
      arguments.ttl_seconds || arguments.max_rows || arguments.eviction ||
      arguments.half_life_seconds;
  if (arguments.settings.empty() && !alters_retention && !arguments.spill)
    return Invalid("name a setting to change, such as --lr 0.01");
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const Table table, client.OpenTable(arguments.table));
  Alteration alteration = {.spill = arguments.spill};
  if (!arguments.settings.empty()) {
    Optimizer& optimizer =
        alteration.optimizer.emplace(table.config().optimizer);
    RETURN_IF_ERROR(
        ApplySettings(arguments, SettingsOf(optimizer), KindName(optimizer)));
  }
  if (alters_retention) {
    ASSIGN_OR_RETURN(alteration.retention,
                     WithFlags(arguments, table.config().retention));
  }
  RETURN_IF_ERROR(internal::AlterTable(client, arguments.table, alteration));
  return Show(arguments, client, arguments.table);
}

absl::Status Copy(const Arguments& arguments) {
  const Interruptible interruptible;
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const Table source, client.OpenTable(arguments.table));
  TableConfig config = source.config();
  config.name = arguments.new_name;
  ASSIGN_OR_RETURN(config, WithFlags(arguments, config));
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

absl::Status Shrink(const Arguments& arguments) {
  if (arguments.shrink.max_age_seconds == 0 && arguments.shrink.min_count == 0)
    return Invalid(
        "say which rows to keep, with a --max-age-seconds or --min-count above "
        "0");
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  const Admin admin = client.admin();
  if (arguments.shrink.dry_run || AsksFirst(arguments)) {
    ShrinkOptions preview = arguments.shrink;
    preview.dry_run = true;
    ASSIGN_OR_RETURN(const Shrunk shrunk,
                     admin.ShrinkTable(arguments.table, preview));
    ASSIGN_OR_RETURN(const TableInfo table,
                     admin.DescribeTable(arguments.table));
    const std::string text =
        absl::StrCat("This would remove ", Describe(shrunk, table),
                     ", which has ", CountOf(table.rows, "row"), ".\n");
    if (arguments.shrink.dry_run) {
      Print(arguments, ToJson(shrunk, table, /*is_dry_run=*/true), text);
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(Ask(text));
  }
  ASSIGN_OR_RETURN(const Shrunk shrunk,
                   admin.ShrinkTable(arguments.table, arguments.shrink));
  ASSIGN_OR_RETURN(const TableInfo table, admin.DescribeTable(arguments.table));
  Print(arguments, ToJson(shrunk, table, /*is_dry_run=*/false),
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

absl::Status Get(const Arguments& arguments) {
  std::vector<Key> keys;
  for (const std::string& text : arguments.keys) {
    ASSIGN_OR_RETURN(keys.emplace_back(), ParseKey(text, arguments.strings));
  }
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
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
    text.Add({arguments.keys[i], found[i] ? "stored" : absent,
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
