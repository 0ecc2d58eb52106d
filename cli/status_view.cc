#include "cli/status_view.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/printable.h"
#include "cli/spill_view.h"
#include "cli/text_table.h"

namespace sherwood::cli {
namespace {

using Number = std::optional<double>;

const char* StateOf(const ServerInfo& server) {
  if (const auto& follower = server.follower; follower && server.status.ok()) {
    if (!follower->ready) return "not ready";
    return follower->trouble.empty() ? "following" : "stuck";
  }
  if (server.status.ok() && server.lacks_etcd) return "no etcd";
  if (server.status.ok() && !server.lease_trouble.empty()) return "no lease";
  if (server.status.ok() && server.is_outside) return "outside";
  if (server.status.ok() && server.draining)
    return server.copies > 0 ? "draining" : "drained";
  if (const auto& spill = server.spill; spill && server.status.ok()) {
    if (!spill->trouble.empty()) return "no disk";
    if (!spill->full.empty()) return "full";
  }
  if (server.status.ok()) return server.memory_full ? "full" : "up";
  return absl::IsUnauthenticated(server.status) ? "refused" : "down";
}

// Both views have ten columns.
std::vector<std::string> SilentRow(const ServerInfo& server) {
  return {server.address, "-", "-", "-", "-", "-", "-", "-", "-",
          StateOf(server)};
}

double LagSeconds(const FollowerInfo& follower) {
  return std::chrono::duration<double>(follower.lag).count();
}

nlohmann::ordered_json JsonOf(const std::optional<FollowerInfo>& follower) {
  if (!follower) return nullptr;
  return {{"source", follower->source},         {"ready", follower->ready},
          {"lag_s", LagSeconds(*follower)},     {"version", follower->version},
          {"checkpoint", follower->checkpoint}, {"pinned", follower->pinned},
          {"dtype", follower->dtype},           {"trouble", follower->trouble}};
}

nlohmann::ordered_json JsonOf(const ServerInfo& server) {
  if (!server.status.ok())
    return {{"address", server.address},
            {"up", false},
            {"state", StateOf(server)},
            {"error", std::string(server.status.message())}};
  return {{"address", server.address},
          {"up", true},
          {"state", StateOf(server)},
          {"shard", server.shard},
          {"shards", server.shards},
          {"slots", server.slots},
          {"copies", server.copies},
          {"zone", server.zone},
          {"etcd_trouble", server.etcd_trouble},
          {"lease_trouble", server.lease_trouble},
          {"replicas", server.redundancy.replicas},
          {"lost_slots", server.redundancy.lost},
          {"exposed_slots", server.redundancy.exposed},
          {"moving_slots", server.redundancy.moving},
          {"crowded_slots", server.redundancy.crowded},
          {"tables", server.tables},
          {"rows", server.rows},
          {"row_memory_bytes", server.row_memory_bytes},
          {"resident_bytes", server.resident_bytes},
          {"memory_limit_bytes", server.memory_limit_bytes},
          {"uptime_s", server.uptime_s},
          {"version", server.version},
          {"follower", JsonOf(server.follower)},
          {"spill", SpillJson(server.spill)}};
}

// A server that is not in an elastic cluster's map has no shard.
std::string ShardText(const ServerInfo& server, bool with_count) {
  if (server.shard == UINT32_MAX) return "-";
  return with_count ? absl::StrCat(server.shard, " of ", server.shards)
                    : absl::StrCat(server.shard);
}

std::string RedundancyText(std::span<const ServerInfo> servers) {
  if (servers.empty() || servers[0].redundancy.replicas == 0) return "";
  const auto [replicas, lost, exposed, moving, crowded] = servers[0].redundancy;
  std::string text = absl::StrFormat(
      "Slots with no copy: %d. With fewer than %d: %d. Moving: %d.\n", lost,
      replicas, exposed, moving);
  if (crowded > 0)
    text += absl::StrFormat("Slots whose copies share a zone: %d.\n", crowded);
  std::map<std::string, std::vector<std::string>> zones;
  for (const ServerInfo& server : servers) {
    if (!server.zone.empty()) zones[server.zone].push_back(server.address);
  }
  for (const auto& [zone, addresses] : zones)
    text += absl::StrCat("Zone ", Printable(zone), ": ",
                         absl::StrJoin(addresses, ", "), ".\n");
  for (const ServerInfo& server : servers) {
    if (!server.etcd_trouble.empty())
      text += server.address +
              " lacks etcd: " + Printable(server.etcd_trouble) + "\n";
    else if (!server.lease_trouble.empty())
      text += server.address +
              " holds no lease: " + Printable(server.lease_trouble) + "\n";
  }
  return text;
}

std::string LagText(const FollowerInfo& follower) {
  const double seconds = LagSeconds(follower);
  return seconds < 60 ? absl::StrFormat("%.2fs", seconds)
                      : HumanSeconds(static_cast<uint64_t>(seconds));
}

std::string ServingText(const FollowerInfo& follower) {
  if (!follower.ready) return "-";
  if (follower.checkpoint.empty())
    return "version " + WithCommas(follower.version);
  return Printable(follower.checkpoint) + (follower.pinned ? " (pinned)" : "");
}

std::string FollowersText(std::span<const ServerInfo> servers) {
  if (std::ranges::none_of(
          servers, [](const auto& each) { return each.follower.has_value(); }))
    return "";
  TextTable text({"FOLLOWER", "LAG", "SERVING", "DTYPE", "SOURCE"});
  std::string troubles;
  for (const ServerInfo& server : servers) {
    const std::optional<FollowerInfo>& follower = server.follower;
    if (!follower) continue;
    text.Add(
        {server.address, LagText(*follower), ServingText(*follower),
         follower->dtype.empty() ? "as trained" : Printable(follower->dtype),
         Printable(follower->source)});
    if (!follower->trouble.empty())
      troubles += server.address +
                  " cannot follow: " + Printable(follower->trouble) + "\n";
  }
  return absl::StrCat("\n", text.ToString(), troubles);
}

// One server's counts per second.
struct Rates {
  Number pulled, written, errors;
};

// There are no rates across a restart, which takes the counters back to 0.
Rates RatesOf(const ServerInfo& now, const ServerInfo& before) {
  if (!now.status.ok() || !before.status.ok() || now.time <= before.time ||
      now.uptime_s < before.uptime_s || now.pulled_keys < before.pulled_keys ||
      now.written_keys < before.written_keys || now.errors < before.errors)
    return {};
  const std::chrono::duration<double> time = now.time - before.time;
  const auto rate = [&](uint64_t ServerInfo::* counter) {
    return static_cast<double>(now.*counter - before.*counter) / time.count();
  };
  return {rate(&ServerInfo::pulled_keys), rate(&ServerInfo::written_keys),
          rate(&ServerInfo::errors)};
}

Number Sum(Number a, Number b) {
  return a || b ? Number(a.value_or(0) + b.value_or(0)) : std::nullopt;
}

// Divides each value by the mean of those that are known.
std::vector<Number> OverMean(std::vector<Number> values) {
  double sum = 0;
  int count = 0;
  for (const Number& value : values) {
    sum += value.value_or(0);
    count += value.has_value();
  }
  for (Number& value : values)
    value = value && sum > 0 ? Number(*value * count / sum) : std::nullopt;
  return values;
}

// Rounds up, so that one error in a few seconds shows.
std::string RateText(Number rate) {
  return rate ? WithCommas(static_cast<uint64_t>(std::ceil(*rate))) : "-";
}

std::string PercentText(Number ratio) {
  return ratio ? absl::StrFormat("%.0f%%", *ratio * 100) : "-";
}

}  // namespace

StatusView ViewOf(std::span<const ServerInfo> servers) {
  StatusView view;
  TextTable text({"SERVER", "SHARD", "SLOTS", "TABLES", "ROWS", "ROW MEMORY",
                  "RESIDENT", "UPTIME", "VERSION", "STATE"});
  for (const ServerInfo& server : servers) {
    view.json.push_back(JsonOf(server));
    if (!server.status.ok()) {
      text.Add(SilentRow(server));
      continue;
    }
    text.Add({server.address, ShardText(server, true),
              WithCommas(server.slots) +
                  (server.copies > server.slots
                       ? " + " + WithCommas(server.copies - server.slots)
                       : ""),
              WithCommas(server.tables), WithCommas(server.rows),
              HumanBytes(server.row_memory_bytes),
              absl::StrFormat("%s of %s", HumanBytes(server.resident_bytes),
                              HumanBytes(server.memory_limit_bytes)),
              HumanSeconds(server.uptime_s), server.version, StateOf(server)});
  }
  view.text = text.ToString() + RedundancyText(servers) +
              FollowersText(servers) + SpillText(servers);
  return view;
}

StatusView LiveViewOf(std::span<const ServerInfo> servers,
                      std::span<const ServerInfo> before) {
  std::vector<Rates> rates(servers.size());
  std::vector<Number> rows(servers.size()), load(servers.size());
  for (size_t i = 0; i < servers.size(); ++i) {
    const auto earlier =
        std::ranges::find(before, servers[i].address, &ServerInfo::address);
    if (earlier != before.end()) rates[i] = RatesOf(servers[i], *earlier);
    if (servers[i].status.ok()) rows[i] = servers[i].rows;
    load[i] = Sum(rates[i].pulled, rates[i].written);
  }
  rows = OverMean(rows);
  load = OverMean(load);

  StatusView view;
  TextTable text({"SERVER", "SHARD", "PULLED/S", "WRITTEN/S", "ERRORS/S",
                  "LOAD", "ROWS", "SHARE", "RESIDENT", "STATE"});
  ServerInfo total;
  Rates total_rates;
  std::string failures;
  for (size_t i = 0; i < servers.size(); ++i) {
    const ServerInfo& server = servers[i];
    const auto& [pulled, written, errors] = rates[i];
    auto& json = view.json.emplace_back(JsonOf(server));
    if (!server.status.ok()) {
      text.Add(SilentRow(server));
      failures += Printable(std::string(server.status.message())) + "\n";
      continue;
    }
    for (const auto& [name, number] : {std::pair("pulled_keys_per_s", pulled),
                                       {"written_keys_per_s", written},
                                       {"errors_per_s", errors},
                                       {"load", load[i]},
                                       {"share", rows[i]}})
      json[name] = number ? nlohmann::ordered_json(*number) : nullptr;
    text.Add({server.address, ShardText(server, false), RateText(pulled),
              RateText(written), RateText(errors), PercentText(load[i]),
              WithCommas(server.rows), PercentText(rows[i]),
              HumanBytes(server.resident_bytes), StateOf(server)});
    total.rows += server.rows;
    total.resident_bytes += server.resident_bytes;
    total_rates = {Sum(total_rates.pulled, pulled),
                   Sum(total_rates.written, written),
                   Sum(total_rates.errors, errors)};
  }
  text.Add({"all", "", RateText(total_rates.pulled),
            RateText(total_rates.written), RateText(total_rates.errors), "",
            WithCommas(total.rows), "", HumanBytes(total.resident_bytes)});
  view.text = text.ToString() + RedundancyText(servers) +
              FollowersText(servers) + SpillText(servers) + failures;
  return view;
}

}  // namespace sherwood::cli
