#include "client/table_registry.h"

#include <map>
#include <thread>

#include "client/transport/ask.h"
#include "core/settings.h"
#include "proto/marks_codec.h"
#include "proto/methods.h"
#include "proto/table_codec.h"

namespace sherwood::internal {
namespace {

absl::StatusOr<std::vector<v1::ListTablesReply>> ListShares(
    const Cluster& cluster, SteadyClock::time_point deadline) {
  return AskAll<v1::ListTablesReply>(cluster.all(), method::kListTables,
                                     v1::ListTablesRequest(), deadline);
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
  --info.missing_shards;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TableRecord> TableRegistry::Create(const TableConfig& config,
                                                  bool exist_ok) const {
  ASSIGN_OR_RETURN(const TableConfig complete, Complete(config));
  // If shard 0 has lost the table, it must not make another of the same name.
  if (auto existing = Open(config.name);
      existing.ok()
          ? exist_ok && AsAltered(complete, *existing) == existing->config
          : !absl::IsNotFound(existing.status()))
    return existing;
  v1::TableConfig request = ToProto(complete);
  if (!exist_ok) request.set_new_id(RandomId());
  ASSIGN_OR_RETURN(
      const auto created,
      AskAll<v1::TableRecord>(cluster_.first(), method::kCreateTable, request,
                              deadline_));
  ASSIGN_OR_RETURN(TableRecord record, FromProto(created[0]));
  if (!record.ready) return Spread(record);
  cluster_.known_tables.Note(record.id, record);
  return record;
}

absl::StatusOr<TableRecord> TableRegistry::Open(const std::string& name) const {
  ASSIGN_OR_RETURN(Found found, Find(name));
  return FinishCreating(std::move(found));
}

absl::Status TableRegistry::Alter(const std::string& name,
                                  const Alteration& alteration) const {
  v1::AlterTableRequest request;
  if (alteration.optimizer) {
    RETURN_IF_ERROR(CheckOptimizer(*alteration.optimizer));
    *request.mutable_optimizer() = ToProto(*alteration.optimizer);
  }
  if (alteration.retention) {
    ASSIGN_OR_RETURN(const Retention complete, Complete(*alteration.retention));
    *request.mutable_retention() = ToProto(complete);
  }
  ASSIGN_OR_RETURN(const TableRecord before, Open(name));
  request.set_id(before.id);
  ASSIGN_OR_RETURN(
      const auto altered,
      AskAll<v1::TableRecord>(cluster_.first(), method::kAlterTable, request,
                              deadline_));
  ASSIGN_OR_RETURN(const TableRecord after, FromProto(altered[0]));
  return Spread(after).status();
}

absl::Status TableRegistry::Drop(const std::string& name) const {
  ASSIGN_OR_RETURN(const Found found, Find(name));
  return DropEverywhere(found.record.id);
}

absl::StatusOr<TableInfo> TableRegistry::Describe(Record record) const {
  record = cluster_.known_tables.Latest(record);
  v1::DescribeTableRequest request;
  request.set_id(record->id);
  for (const SlotMark& mark : cluster_.MarksToCheck())
    AddMark(*request.mutable_seen(), mark);
  auto shares = AskAll<v1::Table>(cluster_.all(), method::kDescribeTable,
                                  request, deadline_);
  if (absl::IsAborted(shares.status()) || absl::IsDataLoss(shares.status())) {
    const absl::StatusOr<Successor> successor = Follow(record);
    if (successor.ok() && successor->record->id != record->id)
      return Describe(successor->record);
    if (absl::IsAborted(shares.status())) RETURN_IF_ERROR(successor.status());
  }
  if (absl::IsDataLoss(shares.status()) && cluster_.options.accept_data_loss) {
    ASSIGN_OR_RETURN(record, Recover(record));
    request.set_id(record->id);
    shares = AskAll<v1::Table>(cluster_.all(), method::kDescribeTable, request,
                               deadline_);
  }
  RETURN_IF_ERROR(shares.status());
  TableInfo info = {.missing_shards = static_cast<uint32_t>(shares->size())};
  for (const v1::Table& share : *shares) RETURN_IF_ERROR(AddShare(share, info));
  return info;
}

absl::StatusOr<std::vector<TableInfo>> TableRegistry::List() const {
  ASSIGN_OR_RETURN(const auto lists, ListShares(cluster_, deadline_));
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

absl::StatusOr<Record> TableRegistry::Recover(const Record& lost) const {
  const Record latest = cluster_.known_tables.Latest(lost);
  const absl::Status status = Spread(*latest).status();
  if (absl::IsPermissionDenied(status))
    return absl::DataLossError(
        "a server has lost the table, and a read-only token cannot make it "
        "again");
  if (!absl::IsFailedPrecondition(status) && !absl::IsAborted(status)) {
    RETURN_IF_ERROR(status);
    return cluster_.known_tables.Latest(lost);
  }
  ASSIGN_OR_RETURN(const TableRecord successor, Open(latest->config.name));
  if (const absl::Status same = Succeed(*latest, successor); !same.ok())
    return absl::DataLossError(
        absl::StrCat("the table was lost, and ", same.message()));
  return cluster_.known_tables.Latest(lost);
}

absl::StatusOr<TableRegistry::Successor> TableRegistry::Follow(
    const Record& record) const {
  const auto asked = SteadyClock::now();
  ASSIGN_OR_RETURN(const Found found, Find(record->config.name));
  if (found.record.id == record->id || found.record.origin.restore_id == 0)
    return Successor{record};
  ASSIGN_OR_RETURN(const TableRecord successor, FinishCreating(found));
  RETURN_IF_ERROR(Succeed(*record, successor));
  return Successor{cluster_.known_tables.Latest(record),
                   asked - std::chrono::microseconds(found.restored_ago_us)};
}

absl::Status TableRegistry::Adopt(const TableRecord& restored) const {
  RETURN_IF_ERROR(Spread(restored).status());
  // A handle that does not fit says so when it is next used.
  for (const Record& old : cluster_.known_tables.Named(restored.config.name))
    Succeed(*old, restored).IgnoreError();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<uint64_t>> TableRegistry::IdsOf(
    std::set<std::string> names) const {
  ASSIGN_OR_RETURN(const auto lists, ListShares(cluster_, deadline_));
  std::map<std::string, std::vector<uint64_t>> found;
  for (const v1::ListTablesReply& list : lists) {
    for (const v1::Table& share : list.tables()) {
      std::vector<uint64_t>& ids = found[share.record().config().name()];
      if (share.record().ready()) ids.push_back(share.record().id());
    }
  }
  if (names.empty()) {
    for (const auto& [name, ids] : found) names.insert(name);
  }
  std::vector<uint64_t> ids;
  for (const std::string& name : names) {
    const std::vector<uint64_t>& own = found[name];
    if (own.size() == lists.size() &&
        std::ranges::count(own, own[0]) == std::ssize(own)) {
      ids.push_back(own[0]);
    } else {  // It is half made, half restored, lost, or not there.
      ASSIGN_OR_RETURN(const TableRecord record, Open(name));
      ids.push_back(record.id);
    }
  }
  return ids;
}

absl::Status TableRegistry::ForgetWritesIfOnly(
    const std::set<uint64_t>& ids) const {
  ASSIGN_OR_RETURN(const auto lists, ListShares(cluster_, deadline_));
  for (uint32_t shard = 0; shard < lists.size(); ++shard) {
    if (std::ranges::all_of(lists[shard].tables(), [&](const v1::Table& table) {
          return ids.contains(table.record().id());
        }))
      cluster_.acknowledged.Forget(cluster_.router->routes()->SlotsOf(shard));
  }
  return absl::OkStatus();
}

absl::Status TableRegistry::Succeed(const TableRecord& old,
                                    const TableRecord& successor) const {
  if (!SameButForAlterations(successor.config, old.config)) {
    return absl::FailedPreconditionError(
        absl::StrCat("table '", old.config.name,
                     "' now has other settings, so open it again: ",
                     Differences(successor.config, old.config)));
  }
  cluster_.known_tables.Note(old.id, successor);
  return absl::OkStatus();
}

absl::StatusOr<TableRecord> TableRegistry::Spread(TableRecord record) const {
  // Returns whether the shards all came out the same.
  const auto install = [&](Cluster::Shards shards) -> absl::StatusOr<bool> {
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
  if (!record.ready) RETURN_IF_ERROR(install(cluster_.others()).status());
  record.ready = true;
  ASSIGN_OR_RETURN(const bool level, install(cluster_.all()));
  if (!level) RETURN_IF_ERROR(install(cluster_.all()).status());
  cluster_.known_tables.Note(record.id, record);
  return record;
}

// Shard 0's record or, if it has none, one that outlived its restart.
absl::StatusOr<TableRegistry::Found> TableRegistry::Find(
    const std::string& name) const {
  RETURN_IF_ERROR(CheckName(name));
  v1::DescribeTableRequest request;
  request.set_name(name);
  const auto replies = AskEach<v1::Table>(
      cluster_.all(), method::kDescribeTable, request, deadline_);
  const auto first = std::ranges::find_if(replies, [](const auto& reply) {
    return !absl::IsNotFound(reply.status());
  });
  if (first == replies.end())
    return absl::NotFoundError(absl::StrCat("there is no table '", name, "'"));
  RETURN_IF_ERROR(first->status());
  ASSIGN_OR_RETURN(const TableRecord record, FromProto((*first)->record()));
  Found found = {record, (*first)->restored_ago_us(), true, true};
  for (const auto& reply : replies) {
    found.everywhere &= reply.ok() && reply->record().id() == record.id;
    found.level &= found.everywhere && reply->record().ready() &&
                   reply->record().version() == record.version;
  }
  return found;
}

absl::StatusOr<TableRecord> TableRegistry::FinishCreating(Found found) const {
  constexpr auto kLookEvery = std::chrono::milliseconds(50);
  while (!found.level) {
    absl::StatusOr<TableRecord> spread = Spread(found.record);
    if (!absl::IsPermissionDenied(spread.status())) return spread;
    if (found.everywhere) break;
    const std::string name = found.record.config.name;
    if (found.record.ready) {  // The shard that lacks it knows why.
      RETURN_IF_ERROR(
          Within(absl::StrCat("table '", name, "'"),
                 Describe(std::make_shared<const TableRecord>(found.record))
                     .status()));
      break;
    }
    if (SteadyClock::now() + 2 * kLookEvery > deadline_)
      return absl::PermissionDeniedError(absl::StrCat(
          "table '", name,
          "' is half made or half restored, and a read-only token cannot "
          "finish that: open it once with another"));
    std::this_thread::sleep_for(kLookEvery);
    ASSIGN_OR_RETURN(found, Find(name));
  }
  cluster_.known_tables.Note(found.record.id, found.record);
  return found.record;
}

absl::Status TableRegistry::DropEverywhere(uint64_t id) const {
  v1::DropTableRequest request;
  request.set_id(id);
  RETURN_IF_ERROR(AskAll<v1::DropTableReply>(
                      cluster_.others(), method::kDropTable, request, deadline_)
                      .status());
  return AskAll<v1::DropTableReply>(cluster_.first(), method::kDropTable,
                                    request, deadline_)
      .status();
}

}  // namespace sherwood::internal
