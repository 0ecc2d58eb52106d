#include "client/table_registry.h"

#include <map>

#include "client/transport/ask.h"
#include "core/settings.h"
#include "proto/marks_codec.h"
#include "proto/methods.h"
#include "proto/table_codec.h"

namespace sherwood::internal {
namespace {

Channels First(const Cluster& cluster) {
  return Channels(cluster.shards).first(1);
}
Channels Others(const Cluster& cluster) {
  return Channels(cluster.shards).subspan(1);
}

// Adds one shard's share to a table's totals.
absl::Status AddShare(const v1::Table& share, TableInfo& info) {
  if (info.config.name.empty()) {
    ASSIGN_OR_RETURN(info.config, FromProto(share.record().config()));
  }
  info.rows += share.rows();
  info.bytes += share.bytes();
  --info.missing_shards;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TableRecord> TableRegistry::Create(
    const TableConfig& config) const {
  ASSIGN_OR_RETURN(const TableConfig complete, Complete(config));
  // If shard 0 has lost the table, it must not make another of the same name.
  if (const auto existing = Open(config.name);
      !absl::IsNotFound(existing.status()))
    RETURN_IF_ERROR(existing.status());
  ASSIGN_OR_RETURN(
      const auto created,
      AskAll<v1::TableRecord>(First(cluster_), method::kCreateTable,
                              ToProto(complete), deadline_));
  ASSIGN_OR_RETURN(const TableRecord record, FromProto(created[0]));
  return record.ready ? record : Spread(record);
}

absl::StatusOr<TableRecord> TableRegistry::Open(const std::string& name) const {
  ASSIGN_OR_RETURN(const TableRecord record, Find(name));
  return Spread(record);
}

absl::Status TableRegistry::Alter(const std::string& name,
                                  const Optimizer& optimizer) const {
  RETURN_IF_ERROR(CheckOptimizer(optimizer));
  ASSIGN_OR_RETURN(const TableRecord before, Open(name));
  v1::AlterTableRequest request;
  request.set_id(before.id);
  *request.mutable_optimizer() = ToProto(optimizer);
  ASSIGN_OR_RETURN(const auto altered,
                   AskAll<v1::TableRecord>(First(cluster_), method::kAlterTable,
                                           request, deadline_));
  ASSIGN_OR_RETURN(const TableRecord after, FromProto(altered[0]));
  return Spread(after).status();
}

absl::Status TableRegistry::Drop(const std::string& name) const {
  ASSIGN_OR_RETURN(const TableRecord record, Find(name));
  return DropEverywhere(record.id);
}

absl::StatusOr<TableInfo> TableRegistry::Describe(Record record) const {
  record = cluster_.Resolve(record);
  v1::DescribeTableRequest request;
  request.set_id(record->id);
  if (!cluster_.options.accept_data_loss) {
    for (const SlotMark& mark : cluster_.acknowledged.All())
      AddMark(*request.mutable_seen(), mark);
  }
  auto shares = AskAll<v1::Table>(cluster_.shards, method::kDescribeTable,
                                  request, deadline_);
  if (absl::IsDataLoss(shares.status()) && cluster_.options.accept_data_loss) {
    ASSIGN_OR_RETURN(record, Recover(record));
    request.set_id(record->id);
    shares = AskAll<v1::Table>(cluster_.shards, method::kDescribeTable, request,
                               deadline_);
  }
  RETURN_IF_ERROR(shares.status());
  TableInfo info = {.missing_shards = cluster_.slot_map.shards};
  for (const v1::Table& share : *shares) RETURN_IF_ERROR(AddShare(share, info));
  return info;
}

absl::StatusOr<std::vector<TableInfo>> TableRegistry::List() const {
  ASSIGN_OR_RETURN(const auto lists, AskAll<v1::ListTablesReply>(
                                         cluster_.shards, method::kListTables,
                                         v1::ListTablesRequest(), deadline_));
  std::map<std::pair<std::string, uint64_t>, TableInfo> by_name;
  for (const v1::ListTablesReply& list : lists) {
    for (const v1::Table& share : list.tables()) {
      const auto entry = by_name.try_emplace(
          {share.record().config().name(), share.record().id()},
          TableInfo{.missing_shards = cluster_.slot_map.shards});
      RETURN_IF_ERROR(AddShare(share, entry.first->second));
    }
  }
  std::vector<TableInfo> tables;
  tables.reserve(by_name.size());
  for (auto& [name, info] : by_name) tables.push_back(std::move(info));
  return tables;
}

absl::StatusOr<Record> TableRegistry::Recover(const Record& lost) const {
  const Record latest = cluster_.Resolve(lost);
  const absl::Status status = Spread(*latest).status();
  if (!absl::IsFailedPrecondition(status)) {
    RETURN_IF_ERROR(status);
    return cluster_.Resolve(lost);
  }
  ASSIGN_OR_RETURN(const TableRecord successor, Open(latest->config.name));
  if (!SameButForAlterations(successor.config, latest->config)) {
    return absl::DataLossError(
        absl::StrCat("table '", latest->config.name,
                     "' was lost, and made again with other settings: ",
                     Differences(successor.config, latest->config)));
  }
  cluster_.known_tables.Note(latest->id, successor);
  return cluster_.Resolve(lost);
}

absl::StatusOr<TableRecord> TableRegistry::Spread(TableRecord record) const {
  // Returns whether the shards all came out the same.
  const auto install = [&](Channels shards) -> absl::StatusOr<bool> {
    v1::InstallTableRequest request;
    *request.mutable_record() = ToProto(record);
    request.set_accept_data_loss(cluster_.options.accept_data_loss);
    const auto replies = AskAll<v1::TableRecord>(shards, method::kInstallTable,
                                                 request, deadline_);
    if (absl::IsNotFound(replies.status()))
      RETURN_IF_ERROR(DropEverywhere(record.id));
    RETURN_IF_ERROR(replies.status());
    for (const v1::TableRecord& reply : *replies) {
      if (reply.version() > record.version) {
        ASSIGN_OR_RETURN(record, FromProto(reply));
      }
    }
    return record.version == request.record().version();
  };
  if (!record.ready) RETURN_IF_ERROR(install(Others(cluster_)).status());
  record.ready = true;
  ASSIGN_OR_RETURN(const bool level, install(cluster_.shards));
  if (!level) RETURN_IF_ERROR(install(cluster_.shards).status());
  if (cluster_.options.accept_data_loss)
    cluster_.known_tables.Note(record.id, record);
  return record;
}

// Shard 0's record or, if it has none, one that outlived its restart.
absl::StatusOr<TableRecord> TableRegistry::Find(const std::string& name) const {
  RETURN_IF_ERROR(CheckName(name));
  v1::DescribeTableRequest request;
  request.set_name(name);
  for (const auto& reply : AskEach<v1::Table>(
           cluster_.shards, method::kDescribeTable, request, deadline_)) {
    if (reply.ok()) return FromProto(reply->record());
    if (!absl::IsNotFound(reply.status())) return reply.status();
  }
  return absl::NotFoundError(absl::StrCat("there is no table '", name, "'"));
}

absl::Status TableRegistry::DropEverywhere(uint64_t id) const {
  v1::DropTableRequest request;
  request.set_id(id);
  RETURN_IF_ERROR(AskAll<v1::DropTableReply>(
                      Others(cluster_), method::kDropTable, request, deadline_)
                      .status());
  return AskAll<v1::DropTableReply>(First(cluster_), method::kDropTable,
                                    request, deadline_)
      .status();
}

}  // namespace sherwood::internal
