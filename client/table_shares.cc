#include "client/table_shares.h"

#include <string>
#include <utility>

#include "proto/methods.h"
#include "proto/table_codec.h"

namespace sherwood::internal {
namespace {

// Returns what the shards must agree on before a name can be trusted.
std::pair<std::string, bool> NamingOf(const v1::TableRecord& record) {
  return {record.config().name(), record.is_draft()};
}

// Adds one shard's share to a table's totals.
absl::Status AddShare(const v1::Table& share, TableInfo& info) {
  if (info.config.name.empty()) {
    ASSIGN_OR_RETURN(info.config, FromProto(share.record().config()));
  }
  info.rows += share.rows();
  info.bytes += share.bytes();
  info.waiting_keys += share.waiting_keys();
  info.waiting_bytes += share.waiting_bytes();
  info.evicted_rows += share.evicted_rows();
  info.cold_rows += share.cold_rows();
  info.disk_bytes += share.disk_bytes();
  info.hits.hot += share.hot_hits();
  info.hits.cold += share.cold_hits();
  --info.missing_shards;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<v1::ListTablesReply>> ListShares(
    const Cluster& cluster, SteadyClock::time_point deadline) {
  return AskAll<v1::ListTablesReply>(cluster.all(), method::kListTables,
                                     v1::ListTablesRequest(), deadline);
}

absl::StatusOr<TableInfo> TotalOf(std::span<const v1::Table> shares) {
  TableInfo info = {.missing_shards = static_cast<uint32_t>(shares.size())};
  for (const v1::Table& share : shares) RETURN_IF_ERROR(AddShare(share, info));
  return info;
}

absl::StatusOr<std::vector<TableInfo>> TotalsOf(
    std::span<const v1::ListTablesReply> lists) {
  std::map<std::pair<std::string, uint64_t>, TableInfo> by_name;
  for (const v1::ListTablesReply& list : lists) {
    for (const v1::Table& share : list.tables()) {
      const auto entry = by_name.try_emplace(
          {share.record().config().name(), share.record().id()},
          TableInfo{.missing_shards = static_cast<uint32_t>(
                        lists.size() + list.incomplete())});
      RETURN_IF_ERROR(AddShare(share, entry.first->second));
    }
  }
  std::vector<TableInfo> tables;
  tables.reserve(by_name.size());
  for (auto& [name, info] : by_name) tables.push_back(std::move(info));
  return tables;
}

std::map<uint64_t, v1::TableRecord> OutOfStep(
    std::span<const v1::ListTablesReply> lists) {
  std::map<uint64_t, v1::TableRecord> first, strays;
  for (const v1::Table& share : lists[0].tables())
    first[share.record().id()] = share.record();
  for (const v1::ListTablesReply& list : lists.subspan(1)) {
    for (const v1::Table& share : list.tables()) {
      const v1::TableRecord& record = share.record();
      const auto decided = first.find(record.id());
      if (decided == first.end()
              ? record.is_draft()
              : NamingOf(decided->second) != NamingOf(record))
        strays[record.id()] = record;
    }
  }
  return strays;
}

}  // namespace sherwood::internal
