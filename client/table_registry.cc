#include "client/table_registry.h"

#include <map>
#include <thread>

#include "client/table_shares.h"
#include "client/transport/ask.h"
#include "client/transport/interruption.h"
#include "core/settings.h"
#include "proto/methods.h"
#include "proto/table_codec.h"

namespace sherwood::internal {
namespace {

// Sleeps before the next look at a table. Returns `timeout` instead if the
// deadline leaves no time for that look.
absl::Status PauseBeforeLook(SteadyClock::time_point deadline,
                             absl::Status timeout) {
  constexpr auto kPause = std::chrono::milliseconds(50);
  if (Interruption::Asked(SteadyClock::now()))
    return absl::CancelledError("interrupted");
  if (SteadyClock::now() + 2 * kPause > deadline) return timeout;
  std::this_thread::sleep_for(kPause);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TableRecord> TableRegistry::Create(const TableConfig& config,
                                                  bool exist_ok) const {
  ASSIGN_OR_RETURN(const TableConfig complete, Complete(config));
  // Each follower answers for itself, once it has the table.
  const bool has_followers = cluster_.router->followers() != nullptr;
  // If shard 0 has lost the table, it must not make another of the same name.
  if (!has_followers) {
    auto existing = Open(config.name);
    if (existing.ok()
            ? exist_ok && AsAltered(complete, *existing) == existing->config
            : !absl::IsNotFound(existing.status()))
      return existing;
    if (config.spill && !existing.ok())
      RETURN_IF_ERROR(CheckCanSpill(config.name));
  }
  v1::TableConfig request = ToProto(complete);
  if (!exist_ok) request.set_new_id(RandomId());
  ASSIGN_OR_RETURN(
      const auto created,
      AskAll<v1::TableRecord>(has_followers ? cluster_.all() : cluster_.first(),
                              method::kCreateTable, request, deadline_));
  ASSIGN_OR_RETURN(TableRecord record, FromProto(created[0]));
  if (!record.ready) return Spread(record);
  cluster_.known_tables.Note(record.id, record);
  return record;
}

absl::StatusOr<TableRecord> TableRegistry::Open(const std::string& name) const {
  ASSIGN_OR_RETURN(Found found, Find(name));
  ASSIGN_OR_RETURN(TableRecord record, FinishCreating(std::move(found)));
  if (record.config.name == name) return record;
  return Open(name);  // A rename has overtaken this call.
}

absl::StatusOr<TableRecord> TableRegistry::Reopen(const Record& record) const {
  ASSIGN_OR_RETURN(Found found,
                   FindAgain(*cluster_.known_tables.Latest(record)));
  return FinishCreating(std::move(found));
}

absl::StatusOr<std::string> TableRegistry::NameOf(const Record& record) const {
  const Record latest = cluster_.known_tables.Latest(record);
  const absl::StatusOr<Found> traced = Trace(*latest);
  if (absl::IsNotFound(traced.status())) return latest->config.name;
  RETURN_IF_ERROR(traced.status());
  return traced->record.config.name;
}

absl::Status TableRegistry::CheckFree(const std::string& name) const {
  const absl::Status opened = Open(name).status();
  if (opened.ok())
    return absl::AlreadyExistsError(absl::StrCat("table '", name, "' exists"));
  return absl::IsNotFound(opened) ? absl::OkStatus() : opened;
}

absl::Status TableRegistry::CheckCanSpill(const std::string& name) const {
  ASSIGN_OR_RETURN(const auto servers,
                   AskAll<v1::Server>(cluster_.all(), method::kGetServer,
                                      IdleRequest(), deadline_));
  for (const v1::Server& server : servers) {
    // A follower refuses every change, and says so itself.
    if (!server.can_spill() && !server.has_follower())
      return Within(absl::StrCat("shard ", server.shard()), CannotSpill(name));
  }
  return absl::OkStatus();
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
  if (alteration.name) {
    RETURN_IF_ERROR(CheckFree(*alteration.name));
    request.set_name(*alteration.name);
  }
  if (alteration.spill) request.set_spill(*alteration.spill);
  if (request.spill()) RETURN_IF_ERROR(CheckCanSpill(name));
  ASSIGN_OR_RETURN(const auto altered,
                   AskFirst<v1::TableRecord>(cluster_, method::kAlterTable,
                                             request, deadline_));
  ASSIGN_OR_RETURN(const TableRecord after, FromProto(altered));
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
  cluster_.AddMarksToCheck(request);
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
  return TotalOf(*shares);
}

absl::StatusOr<std::vector<TableInfo>> TableRegistry::List() const {
  // Most failures are ignored here, since a list is most wanted when something
  // is wrong.
  if (absl::Status freed = FreeOldNames().status();
      absl::IsCancelled(freed) || absl::IsDeadlineExceeded(freed))
    return freed;
  ASSIGN_OR_RETURN(const auto lists, ListShares(cluster_, deadline_));
  return TotalsOf(lists);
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
  ASSIGN_OR_RETURN(const TableRecord successor, Reopen(latest));
  if (const absl::Status same = Succeed(*latest, successor); !same.ok())
    return absl::DataLossError(
        absl::StrCat("the table was lost, and ", same.message()));
  return cluster_.known_tables.Latest(lost);
}

absl::StatusOr<TableRegistry::Successor> TableRegistry::Follow(
    const Record& record) const {
  const auto asked = SteadyClock::now();
  ASSIGN_OR_RETURN(const Found found, FindAgain(*record));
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
  for (const Record& old : cluster_.known_tables.Named(restored.config.name)) {
    // Otherwise its table has been renamed.
    if (old->identity() == restored.identity() ||
        absl::IsNotFound(Trace(*old).status()))
      Succeed(*old, restored).IgnoreError();
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<uint64_t>> TableRegistry::IdsOf(
    std::set<std::string> names) const {
  RETURN_IF_ERROR(FreeOldNames().status());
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

absl::StatusOr<std::map<uint64_t, TableRecord>> TableRegistry::FreeOldNames()
    const {
  std::map<uint64_t, TableRecord> decided;
  v1::ListTablesRequest request;
  request.set_with_drafts(true);
  const auto list = [&](Cluster::Shards shards) {
    return AskAll<v1::ListTablesReply>(shards, method::kListTables, request,
                                       deadline_);
  };
  if (cluster_.router->is_elastic() || cluster_.router->followers() != nullptr)
    return decided;
  ASSIGN_OR_RETURN(const auto lists, list(cluster_.all()));
  // Shard 0 makes a draft first, but may have answered before it did.
  ASSIGN_OR_RETURN(const auto later, list(cluster_.first()));
  for (const v1::Table& share : later[0].tables()) {
    ASSIGN_OR_RETURN(decided[share.record().id()], FromProto(share.record()));
  }
  absl::Status status;
  for (const auto& [id, stray] : OutOfStep(lists)) {
    absl::Status step;
    if (decided.contains(id)) {
      step = Spread(decided[id]).status();
    } else if (stray.is_draft()) {
      step = DropEverywhere(id);
    }
    // These concern only that table, or a client that may only read.
    if (!absl::IsNotFound(step) && !absl::IsAborted(step) &&
        !absl::IsDataLoss(step) && !absl::IsPermissionDenied(step))
      status.Update(step);
  }
  RETURN_IF_ERROR(status);
  return decided;
}

absl::StatusOr<TableRegistry::Found> TableRegistry::Find(
    const std::string& name) const {
  RETURN_IF_ERROR(CheckName(name));
  v1::DescribeTableRequest request;
  request.set_name(name);
  return Find(request);
}

absl::StatusOr<TableRegistry::Found> TableRegistry::Trace(
    const TableRecord& record) const {
  v1::DescribeTableRequest request;
  request.set_identity(record.identity());
  return Find(request);
}

absl::StatusOr<TableRegistry::Found> TableRegistry::FindAgain(
    const TableRecord& record) const {
  absl::StatusOr<Found> traced = Trace(record);
  if (absl::IsNotFound(traced.status())) return Find(record.config.name);
  if (!traced.ok() || traced->is_on_first) return traced;
  // Shard 0 has lost it, and may since have restored another in its place.
  return Find(traced->record.config.name);
}

// Returns shard 0's record or, if a restart has made shard 0 lose the table,
// another shard's.
absl::StatusOr<TableRegistry::Found> TableRegistry::Find(
    const v1::DescribeTableRequest& request) const {
  if (cluster_.router->followers() != nullptr) return FindOnFollowers(request);
  const std::string& name = request.name();
  auto replies = AskEach<v1::Table>(cluster_.all(), method::kDescribeTable,
                                    request, deadline_);
  const auto is_stray = [&](const absl::StatusOr<v1::Table>& reply) {
    return reply.ok() &&
           (replies[0].ok() ? replies[0]->record().id() != reply->record().id()
                            : absl::IsNotFound(replies[0].status()));
  };
  if (!name.empty() && std::ranges::any_of(replies, is_stray)) {
    ASSIGN_OR_RETURN(const auto decided, FreeOldNames());
    for (absl::StatusOr<v1::Table>& reply : replies) {
      if (!is_stray(reply)) continue;
      const auto own = decided.find(reply->record().id());
      if (own == decided.end() ? reply->record().is_draft()
                               : own->second.config.name != name)
        reply = absl::NotFoundError("it has left the name");
    }
  }
  const auto first = std::ranges::find_if(replies, [](const auto& reply) {
    return !absl::IsNotFound(reply.status());
  });
  if (first == replies.end())
    return absl::NotFoundError(absl::StrCat("there is no table '", name, "'"));
  RETURN_IF_ERROR(first->status());
  ASSIGN_OR_RETURN(const TableRecord record, FromProto((*first)->record()));
  Found found = {record, (*first)->restored_ago_us(), true, true,
                 first == replies.begin()};
  for (const auto& reply : replies) {
    found.everywhere &= reply.ok() && reply->record().id() == record.id;
    found.level &= found.everywhere && reply->record().ready() &&
                   reply->record().version() == record.version;
  }
  return found;
}

absl::StatusOr<TableRegistry::Found> TableRegistry::FindOnFollowers(
    const v1::DescribeTableRequest& request) const {
  while (true) {
    const auto replies = AskEach<v1::Table>(
        cluster_.all(), method::kDescribeTable, request, deadline_);
    std::set<uint64_t> ids;  // 0 is for a shard that lacks the table.
    for (const auto& reply : replies) {
      if (!absl::IsNotFound(reply.status())) RETURN_IF_ERROR(reply.status());
      ids.insert(reply.ok() ? reply->record().id() : 0);
    }
    if (ids.size() == 1) {
      RETURN_IF_ERROR(replies[0].status());
      ASSIGN_OR_RETURN(const TableRecord record,
                       FromProto(replies[0]->record()));
      return Found{record, 0, true, true, true};
    }
    RETURN_IF_ERROR(PauseBeforeLook(
        deadline_, absl::DeadlineExceededError(absl::StrCat(
                       "timed out: the followers of some shards lack table '",
                       request.name(), "', or have it with another dim"))));
  }
}

absl::StatusOr<TableRecord> TableRegistry::FinishCreating(Found found) const {
  if (found.record.is_draft) {
    // Spreading it drops it everywhere, if some shard has done so.
    const bool is_gone =
        !found.everywhere && absl::IsNotFound(Spread(found.record).status());
    return absl::NotFoundError(
        absl::StrCat("there is no table '", found.record.config.name, "'",
                     is_gone ? "" : " yet: a copy to it is under way"));
  }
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
    RETURN_IF_ERROR(PauseBeforeLook(
        deadline_,
        absl::PermissionDeniedError(absl::StrCat(
            "table '", name,
            "' is half made or half restored, and a read-only token cannot "
            "finish that: open it once with another"))));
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
  return AskFirst<v1::DropTableReply>(cluster_, method::kDropTable, request,
                                      deadline_)
      .status();
}

}  // namespace sherwood::internal
