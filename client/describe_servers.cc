#include <algorithm>

#include "absl/strings/str_join.h"
#include "client/cluster.h"
#include "proto/methods.h"
#include "sherwood/admin.h"

namespace sherwood {
namespace {

void Fill(const v1::Server& server, ServerInfo& info) {
  info.version = server.version();
  info.shard = server.shard();
  info.shards = server.slot_map().shards();
  info.slots = static_cast<uint32_t>(
      std::ranges::count(server.slot_map().owners(), server.shard()));
  info.copies = info.slots;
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
}

// Stops at the first account of an elastic cluster, unless it has one.
absl::StatusOr<std::vector<ServerInfo>> Ask(
    const std::string& servers, const ClientOptions& options,
    std::optional<v1::Cluster>& cluster) {
  ASSIGN_OR_RETURN(const auto channels,
                   internal::OpenChannels(servers, options));
  const bool had_cluster = cluster.has_value();
  std::vector<ServerInfo> infos(channels.size());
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
      info.tables = list.tables_size();
      for (const v1::Table& table : list.tables()) info.rows += table.rows();
      return absl::OkStatus();
    };
    const auto empty = [] { return Rope(); };
    exchanges.push_back(
        {channels[i].get(), method::kGetServer, empty, on_server});
    exchanges.push_back(
        {channels[i].get(), method::kListTables, empty, on_tables});
  }
  RunExchanges(
      exchanges, SteadyClock::now() + options.timeout,
      [&](const internal::Channel*) { return cluster && !had_cluster; })
      .IgnoreError();
  for (size_t i = 0; i < exchanges.size(); ++i)
    infos[i / 2].status.Update(exchanges[i].status);
  return infos;
}

}  // namespace

absl::StatusOr<std::vector<ServerInfo>> DescribeServers(
    const std::string& servers, const ClientOptions& options) {
  std::optional<v1::Cluster> cluster;
  ASSIGN_OR_RETURN(std::vector<ServerInfo> infos,
                   Ask(servers, options, cluster));
  if (!cluster) return infos;
  const v1::Cluster seen = *cluster;
  const auto address = [](std::string* out, const v1::Cluster::Member& member) {
    *out += member.address();
  };
  ASSIGN_OR_RETURN(infos, Ask(absl::StrJoin(seen.members(), ",", address),
                              options, cluster));
  for (int i = 0; i < seen.members_size() && i < std::ssize(infos); ++i) {
    infos[i].copies = seen.members(i).copies();
    infos[i].draining = seen.members(i).draining();
    infos[i].redundancy = {seen.replicas(), seen.lost_slots(),
                           seen.exposed_slots(), seen.moving_slots()};
  }
  return infos;
}

}  // namespace sherwood
