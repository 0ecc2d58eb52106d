#include "cli/table_view.h"

#include <algorithm>

#include "cli/spill_view.h"
#include "cli/text_table.h"
#include "core/settings.h"

namespace sherwood::cli {
namespace {

template <typename Choice>
Json ChoiceToJson(Choice choice) {
  Json json = {{"kind", KindName(choice)}};
  for (const Setting& setting : SettingsOf(choice))
    json[setting.name] = ToJson(*setting.value);
  return json;
}

Json RetentionToJson(const Retention& retention) {
  return {{"min_count", retention.min_count},
          {"admit_probability", ToJson(retention.admit_probability)},
          {"ttl_seconds", retention.ttl_seconds},
          {"max_rows", retention.max_rows},
          {"eviction", ToString(retention.eviction)},
          {"half_life_seconds", retention.half_life_seconds}};
}

std::string BytesPerRow(const TableInfo& table) {
  return table.rows == 0
             ? "-"
             : WithCommas((table.bytes - table.waiting_bytes) / table.rows);
}

// Returns the list that follows that of all tables. It is empty if none spills.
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

}  // namespace

Json ToJson(float value) { return std::stod(ToString(value)); }

Json ToJson(const TableConfig& config) {
  return {{"name", config.name},
          {"dim", config.dim},
          {"optimizer", ChoiceToJson(config.optimizer)},
          {"initializer", ChoiceToJson(config.initializer)},
          {"seed", std::to_string(config.seed.value_or(0))},
          {"layout", ToString(config.layout)},
          {"dtype", ToString(config.dtype)},
          {"retention", RetentionToJson(config.retention)},
          {"spill", config.spill}};
}

Json ToJson(const TableInfo& table) {
  Json json = ToJson(table.config);
  json.update({{"rows", table.rows},
               {"waiting_keys", table.waiting_keys},
               {"evicted_rows", table.evicted_rows},
               {"bytes", table.bytes},
               {"waiting_bytes", table.waiting_bytes},
               {"missing_shards", table.missing_shards},
               {"hot_rows", table.rows - table.cold_rows},
               {"cold_rows", table.cold_rows},
               {"hot_hits", table.hits.hot},
               {"cold_hits", table.hits.cold},
               {"hit_rate", HitRateJson(table.hits)},
               {"disk_bytes", table.disk_bytes}});
  return json;
}

std::string TableText(const TableInfo& table) {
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
  return text.ToString();
}

std::string TablesText(std::span<const TableInfo> tables) {
  if (tables.empty()) return "There are no tables.\n";
  TextTable text({"NAME", "DIM", "DTYPE", "ROWS", "WAITING", "EVICTED",
                  "MEMORY", "BYTES/ROW", "RETENTION", "OPTIMIZER"});
  for (const TableInfo& table : tables) {
    text.Add({table.config.name, std::to_string(table.config.dim),
              ToString(table.config.dtype), WithCommas(table.rows),
              WithCommas(table.waiting_keys), WithCommas(table.evicted_rows),
              HumanBytes(table.bytes), BytesPerRow(table),
              ToString(table.config.retention),
              ToString(table.config.optimizer)});
  }
  return text.ToString() + SpillingTablesText(tables);
}

}  // namespace sherwood::cli
