#include "cli/inspect/json_report.h"

#include "cli/inspect/wording.h"
#include "core/settings.h"

namespace sherwood::inspect {

using Json = nlohmann::ordered_json;

Json JsonOf(const Spread& spread) {
  if (spread.empty()) return nullptr;
  Json json;
  for (size_t i = 0; i < kQuantiles.size(); ++i)
    json[kQuantiles[i].name] = spread.quantiles[i];
  for (const auto& [low, high, rows, share] : spread.bins)
    json["bins"].push_back({{"low", low}, {"high", high}, {"rows", rows}});
  return json;
}

Json JsonOf(const Report& report) {
  Json estimates = Json::array();
  if (report.is_sample) estimates = {"counts", "ages", "norms", "dead"};
  if (report.hottest_are_of_sample) estimates.push_back("hottest");
  if (report.spectrum_is_of_sample) estimates.push_back("spectrum");
  Json hottest = Json::array();
  for (const HotRow& row : report.hottest) {
    hottest.push_back({{"key", std::to_string(row.key)},
                       {"count", row.count},
                       {"age", row.age_seconds},
                       {"norm", row.norm}});
  }
  Json dead;
  for (size_t death = 0; death < kDeaths; ++death)
    dead[kDeathNames[death].field] = report.dead[death];
  const Spectrum& spectrum = report.spectrum;
  return {{"table", report.config.name},
          {"checkpoint",
           report.checkpoint.empty() ? Json() : Json(report.checkpoint)},
          {"dim", report.config.dim},
          {"dtype", ToString(report.config.dtype)},
          {"rows", report.rows},
          {"waiting_keys", report.waiting_keys},
          {"bytes", report.bytes},
          {"sampled_rows", report.sampled_rows},
          {"estimates", estimates},
          {"findings", FindingsOf(report)},
          {"counts", JsonOf(report.counts)},
          {"ages", JsonOf(report.ages)},
          {"norms", JsonOf(report.norms)},
          {"hottest", hottest},
          {"dead", dead},
          {"spectrum",
           {{"rows", spectrum.rows},
            {"effective_rank", spectrum.effective_rank},
            {"directions_90", spectrum.directions_90},
            {"directions_99", spectrum.directions_99},
            {"singular_values", spectrum.values}}}};
}

}  // namespace sherwood::inspect
