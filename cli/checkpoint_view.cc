#include "cli/checkpoint_view.h"

#include <ctime>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/printable.h"
#include "cli/text_table.h"

namespace sherwood::cli {
namespace {

std::string MetadataText(const CheckpointInfo& info) {
  return absl::StrJoin(info.metadata, " ",
                       [](std::string* out, const auto& entry) {
                         absl::StrAppend(out, absl::CHexEscape(entry.first),
                                         "=", Printable(entry.second));
                       });
}

}  // namespace

std::string TimeText(std::chrono::system_clock::time_point time) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
  std::tm parts = {};
  char text[32] = {};
  if (gmtime_r(&seconds, &parts) != nullptr)
    std::strftime(text, sizeof(text), "%FT%TZ", &parts);
  return text;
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

std::vector<std::string> CheckpointRow(const CheckpointInfo& info) {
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

}  // namespace sherwood::cli
