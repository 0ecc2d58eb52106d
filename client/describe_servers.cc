#include "client/describe_servers.h"

#include <algorithm>

#include "client/session.h"
#include "proto/methods.h"

namespace sherwood {
namespace {

void Fill(const v1::Server& server, ServerInfo& info) {
  info.version = server.version();
  info.shard = server.shard();
  info.shards = server.slot_map().shards();
  info.slots = static_cast<uint32_t>(
      std::ranges::count(server.slot_map().owners(), server.shard()));
  // The map sends lost slots to shard 0.
  if (info.shard == 0)
    info.slots -= std::min(info.slots, server.cluster().lost_slots());
  info.copies = info.slots;
  info.lacks_etcd = server.cluster().lacks_etcd();
  info.lease_trouble = server.cluster().lease_trouble();
  info.etcd_trouble = server.cluster().etcd_trouble();
  info.is_outside = server.cluster().is_outside();
  info.uptime_s = server.uptime_s();
  info.time = std::chrono::system_clock::time_point(
      std::chrono::microseconds(server.time_us()));
  info.pulled_keys = server.pulled_keys();
  info.written_keys = server.written_keys();
  info.errors = server.errors();
  info.row_memory_bytes = server.row_memory_bytes();
  info.resident_bytes = server.resident_bytes();
  info.memory_limit_bytes = server.memory_limit_bytes();
  info.memory_full = server.memory_full();
  if (const v1::Spill& spill = server.spill(); server.has_spill())
    info.spill = {spill.hot_rows(),
                  spill.cold_rows(),
                  spill.disk_bytes(),
                  spill.disk_limit_bytes(),
                  {spill.hot_hits(), spill.cold_hits()},
                  spill.disk_reads(),
                  spill.failed_reads(),
                  spill.written_bytes(),
                  spill.full(),
                  spill.trouble()};
  if (!server.has_follower()) return;
  const v1::Follower& follower = server.follower();
  info.follower = {follower.source(),
                   follower.ready(),
                   std::chrono::microseconds(follower.lag_us()),
                   follower.version(),
                   follower.checkpoint(),
                   follower.pinned(),
                   follower.dtype(),
                   follower.trouble()};
}

// Asks each server about itself. If `cluster` is empty, it stops at the first
// reply that describes an elastic cluster, and stores that there.
absl::StatusOr<std::vector<ServerInfo>> Ask(
    const std::string& servers, const ClientOptions& options,
    std::optional<v1::Cluster>& cluster) {
  ASSIGN_OR_RETURN(const auto channels,
                   internal::OpenChannels(servers, options));
  const bool had_cluster = cluster.has_value();
  std::vector<ServerInfo> infos(channels.size());
  v1::ListTablesRequest even_unfinished;  // A follower may still be loading.
  even_unfinished.set_with_drafts(true);
  std::vector<internal::Exchange> exchanges;
  for (size_t i = 0; i < channels.size(); ++i) {
    ServerInfo& info = infos[i];
    info.address = channels[i]->address();
    const auto on_server = [&](const Rope& reply) {
      v1::Server server;
      RETURN_IF_ERROR(Decode(reply, kMaxMessageBytes, server));
      Fill(server, info);
      if (server.has_cluster() && server.cluster().members().empty())
        return absl::UnavailableError("the cluster has no server yet");
      if (server.has_cluster() && !cluster) cluster = server.cluster();
      return absl::OkStatus();
    };
    const auto on_tables = [&info](const Rope& reply) {
      v1::ListTablesReply list;
      RETURN_IF_ERROR(Decode(reply, kMaxMessageBytes, list));
      for (const v1::Table& table : list.tables()) {
        if (table.record().is_draft()) continue;
        ++info.tables;
        info.rows += table.rows();
      }
      return absl::OkStatus();
    };
    exchanges.push_back({channels[i].get(), method::kGetServer,
                         [] { return Encode(internal::IdleRequest()); },
                         on_server});
    exchanges.push_back({channels[i].get(), method::kListTables,
                         [&] { return Encode(even_unfinished); }, on_tables});
  }
  RunExchanges(
      exchanges, SteadyClock::now() + options.timeout,
      [&](const internal::Channel*) { return cluster && !had_cluster; })
      .IgnoreError();
  for (size_t i = 0; i < exchanges.size(); ++i)
    infos[i / 2].status.Update(exchanges[i].status);
  return infos;
}

// Returns those of the caller's servers that run, and that the cluster does not
// list.
absl::StatusOr<std::vector<ServerInfo>> Outsiders(
    std::span<const ServerInfo> given, const v1::Cluster& cluster,
    ClientOptions options) {
  // The others may be long gone, so it hardly waits.
  constexpr std::chrono::milliseconds kPatience{300};
  std::string unlisted;
  for (const ServerInfo& server : given) {
    if (std::ranges::count(cluster.members(), server.address,
                           &v1::Cluster::Member::address) == 0)
      unlisted += server.address + ",";
  }
  if (unlisted.empty()) return std::vector<ServerInfo>();
  options.timeout = std::min(options.timeout, kPatience);
  std::optional<v1::Cluster> known = cluster;
  ASSIGN_OR_RETURN(auto infos, Ask(unlisted, options, known));
  std::erase_if(infos, [](const ServerInfo& info) {
    return !info.status.ok() || !info.is_outside;
  });
  return infos;
}

}  // namespace

absl::Status internal::Ping(const std::string& servers,
                            const ClientOptions& options) {
  ASSIGN_OR_RETURN(const auto channels, OpenChannels(servers, options));
  const auto deadline = SteadyClock::now() + options.timeout;
  ASSIGN_OR_RETURN(const auto replies,
                   AskAll<v1::Server>(channels, method::kGetServer,
                                      IdleRequest(), deadline));
  std::vector<std::shared_ptr<Channel>> loading;
  for (size_t i = 0; i < channels.size(); ++i) {
    if (replies[i].has_follower() && !replies[i].follower().ready())
      loading.push_back(channels[i]);
  }
  // A follower refuses this until it is ready, and says why.
  return AskAll<v1::ListTablesReply>(loading, method::kListTables,
                                     v1::ListTablesRequest(), deadline)
      .status();
}

bool internal::HasFollowers(const Client& client) {
  return Internals::Of(client).cluster->router->followers() != nullptr;
}

absl::StatusOr<std::vector<ServerInfo>> DescribeServers(
    const std::string& servers, const ClientOptions& options) {
  std::optional<v1::Cluster> cluster;
  ASSIGN_OR_RETURN(std::vector<ServerInfo> infos,
                   Ask(servers, options, cluster));
  if (!cluster) return infos;
  const v1::Cluster seen = *cluster;
  ASSIGN_OR_RETURN(const auto outsiders, Outsiders(infos, seen, options));
  std::string up;
  for (const v1::Cluster::Member& member : seen.members()) {
    if (member.up()) up += member.address() + ",";
  }
  if (!up.empty()) {
    ASSIGN_OR_RETURN(infos, Ask(up, options, cluster));
  }
  auto next = infos.begin();
  for (const v1::Cluster::Member& member : seen.members()) {
    if (!member.up())
      next = infos.insert(
          next,
          {member.address(),
           absl::DeadlineExceededError(
               member.address() +
               ": it has left the cluster, or come back without its data")});
    if (next == infos.end()) break;
    next->copies = member.copies();
    next->zone = member.zone();
    next->draining = member.draining();
    next++->redundancy = {seen.replicas(), seen.lost_slots(),
                          seen.exposed_slots(), seen.moving_slots(),
                          seen.crowded_slots()};
  }
  if (!up.empty())
    infos.insert(infos.end(), outsiders.begin(), outsiders.end());
  return infos;
}

}  // namespace sherwood
