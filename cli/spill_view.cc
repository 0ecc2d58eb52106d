#include "cli/spill_view.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/printable.h"
#include "cli/text_table.h"

namespace sherwood::cli {

std::string HitRateText(const Hits& hits) {
  const std::optional<double> rate = hits.rate();
  return rate ? absl::StrFormat("%.1f%%", *rate * 100) : "-";
}

nlohmann::ordered_json HitRateJson(const Hits& hits) {
  const std::optional<double> rate = hits.rate();
  return rate ? nlohmann::ordered_json(*rate) : nullptr;
}

nlohmann::ordered_json SpillJson(const std::optional<SpillInfo>& spill) {
  if (!spill) return nullptr;
  return {{"hot_rows", spill->hot_rows},
          {"cold_rows", spill->cold_rows},
          {"hot_hits", spill->hits.hot},
          {"cold_hits", spill->hits.cold},
          {"hit_rate", HitRateJson(spill->hits)},
          {"disk_bytes", spill->disk_bytes},
          {"disk_limit_bytes", spill->disk_limit_bytes},
          {"disk_reads", spill->disk_reads},
          {"failed_reads", spill->failed_reads},
          {"written_bytes", spill->written_bytes},
          {"full", spill->full},
          {"trouble", spill->trouble}};
}

std::string SpillText(std::span<const ServerInfo> servers) {
  if (std::ranges::none_of(
          servers, [](const auto& each) { return each.spill.has_value(); }))
    return "";
  TextTable text({"SPILLING", "HOT ROWS", "COLD ROWS", "HIT RATE", "DISK",
                  "READS", "FAILED READS", "WRITTEN"});
  std::string troubles;
  for (const ServerInfo& server : servers) {
    const std::optional<SpillInfo>& spill = server.spill;
    if (!spill) continue;
    text.Add({server.address, WithCommas(spill->hot_rows),
              WithCommas(spill->cold_rows), HitRateText(spill->hits),
              HumanBytes(spill->disk_bytes) + " of " +
                  HumanBytes(spill->disk_limit_bytes),
              WithCommas(spill->disk_reads), WithCommas(spill->failed_reads),
              HumanBytes(spill->written_bytes)});
    if (!spill->full.empty())
      troubles += server.address + " is full: " + Printable(spill->full) + "\n";
    if (!spill->trouble.empty())
      troubles += server.address + ": " + Printable(spill->trouble) + "\n";
  }
  return absl::StrCat("\n", text.ToString(), troubles);
}

}  // namespace sherwood::cli
