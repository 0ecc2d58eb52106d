#include "sherwood/admin.h"

#include <algorithm>

#include "client/checkpoint_calls.h"
#include "client/table_registry.h"
#include "client/transport/ask.h"
#include "proto/methods.h"
#include "sherwood/v1/admin.pb.h"

namespace sherwood {

using internal::TableRegistry;

absl::StatusOr<std::vector<TableInfo>> Admin::ListTables() const {
  return TableRegistry(*cluster_).List();
}

absl::StatusOr<TableInfo> Admin::DescribeTable(const std::string& name) const {
  const TableRegistry registry(*cluster_);
  ASSIGN_OR_RETURN(const TableRecord record, registry.Open(name));
  return registry.Describe(std::make_shared<const TableRecord>(record));
}

absl::Status Admin::AlterTable(const std::string& name,
                               const Optimizer& optimizer) const {
  return TableRegistry(*cluster_).Alter(name, optimizer);
}

absl::Status Admin::DropTable(const std::string& name) const {
  return TableRegistry(*cluster_).Drop(name);
}

absl::StatusOr<std::vector<CheckpointInfo>> Admin::ListCheckpoints() const {
  return internal::ListCheckpoints(*cluster_);
}

absl::Status Admin::DeleteCheckpoint(const std::string& name) const {
  return internal::DeleteCheckpoint(*cluster_, name);
}

absl::StatusOr<std::vector<ServerInfo>> DescribeServers(
    const std::string& servers, const ClientOptions& options) {
  ASSIGN_OR_RETURN(const auto channels,
                   internal::OpenChannels(servers, options));
  std::vector<ServerInfo> infos(channels.size());
  std::vector<internal::Exchange> exchanges;
  for (size_t i = 0; i < channels.size(); ++i) {
    ServerInfo& info = infos[i];
    info.address = channels[i]->address();
    const auto on_server = [&info](const Rope& reply) {
      v1::Server server;
      RETURN_IF_ERROR(Decode(reply, kMaxMessageBytes, server));
      info.version = server.version();
      info.shard = server.shard();
      info.shards = server.slot_map().shards();
      info.slots = static_cast<uint32_t>(
          std::ranges::count(server.slot_map().owners(), server.shard()));
      info.uptime_s = server.uptime_s();
      info.time = std::chrono::system_clock::time_point(
          std::chrono::microseconds(server.time_us()));
      info.pulled_keys = server.pulled_keys();
      info.written_keys = server.written_keys();
      info.errors = server.errors();
      info.row_memory_bytes = server.row_memory_bytes();
      info.resident_bytes = server.resident_bytes();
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
  RunExchanges(exchanges, SteadyClock::now() + options.timeout).IgnoreError();
  for (size_t i = 0; i < exchanges.size(); ++i)
    infos[i / 2].status.Update(exchanges[i].status);
  return infos;
}

}  // namespace sherwood
