#include "client/calls/call.h"

#include <map>

#include "client/table_registry.h"

namespace sherwood::internal {
namespace {

// Forgets the lost writes, and makes the tables again.
absl::Status AcceptLoss(Cluster& cluster, const Routes& routes,
                        std::span<Record> records,
                        std::span<const Exchange> exchanges,
                        SteadyClock::time_point deadline) {
  for (uint32_t shard = 0; shard < routes.shards.size(); ++shard) {
    const auto lost = [&](const Exchange& e) {
      return absl::IsDataLoss(e.status) &&
             e.channel->address() == routes.shards[shard]->address();
    };
    if (std::ranges::any_of(exchanges, lost))
      cluster.acknowledged.Forget(routes.SlotsOf(shard));
  }
  for (Record& record : records) {
    ASSIGN_OR_RETURN(record, TableRegistry(cluster, deadline).Recover(record));
  }
  return absl::OkStatus();
}

// Looks for tables that restores have put in the place of `records`, and
// returns whether to try the call again. Later calls go to the new tables
// regardless.
absl::StatusOr<bool> FollowRestores(Cluster& cluster, std::span<Record> records,
                                    SteadyClock::time_point deadline,
                                    const MayFollow& may_follow) {
  std::vector<Record> latest;
  bool some = false;
  bool allowed = true;
  for (const Record& record : records) {
    ASSIGN_OR_RETURN(const auto successor,
                     TableRegistry(cluster, deadline).Follow(record));
    latest.push_back(successor.record);
    if (successor.record->id == record->id) continue;
    some = true;
    allowed &= may_follow(successor.restored);
  }
  if (some && allowed) std::ranges::copy(latest, records.begin());
  return some && allowed;
}

// Explains how a server from before routed keys fails a request: it finds no
// keys in it. Such a server is not refused on connecting, since an upgrade
// needs its administration.
absl::Status CheckNotTooOld(const absl::Status& status) {
  const size_t end = status.message().find(": keys has 0 bytes");
  if (!absl::IsInvalidArgument(status) || end == absl::string_view::npos)
    return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      status.message().substr(0, end),
      ": the server is an earlier version, so upgrade it before its clients"));
}

}  // namespace

NamedTables AddTables(
    std::span<const Record> records,
    const std::shared_ptr<const RoutedKeys>& routed, const Piece& piece,
    google::protobuf::RepeatedPtrField<v1::TablePart>& parts) {
  const auto for_each_key = [&](auto visit) {
    for (const Piece::Run& run : piece.runs)
      std::ranges::for_each(
          routed->tables.span().subspan(run.first.key, run.key_count()), visit);
  };
  std::vector<size_t> sizes = routed->table_sizes;
  if (piece.key_count() < routed->keys.size()) {
    std::ranges::fill(sizes, 0);
    for_each_key([&](TableIndex table) { ++sizes[table]; });
  }

  NamedTables named;
  std::vector<TableIndex> renamed(records.size());
  for (size_t table = 0; table < records.size(); ++table) {
    if (sizes[table] == 0) continue;
    renamed[table] = static_cast<TableIndex>(named.indices.size());
    named.indices.push_back(static_cast<TableIndex>(table));
    v1::TablePart& part = *parts.Add();
    part.set_table_id(records[table]->id);
    part.set_key_count(static_cast<uint32_t>(sizes[table]));
  }
  if (named.indices.size() == records.size()) {
    named.key_tables = KeysOf(piece, routed->tables, routed);
  } else {
    const auto own =
        std::make_shared<const PooledArray<TableIndex>>(piece.key_count());
    TableIndex* next = own->data();
    for_each_key([&](TableIndex table) { *next++ = renamed[table]; });
    named.key_tables.Append(own->span(), own);
  }
  return named;
}

absl::Status StatusOf(
    const google::protobuf::RepeatedPtrField<v1::SlotFailure>& failures) {
  absl::Status status;
  for (const v1::SlotFailure& failure : failures) {
    const auto code = failure.code() == 0
                          ? absl::StatusCode::kUnknown
                          : static_cast<absl::StatusCode>(failure.code());
    if (status.ok() || code == absl::StatusCode::kDataLoss)
      status = {code, failure.message()};
  }
  return status;
}

absl::Status RunCall(Cluster& cluster, const SharedRoutes& routes,
                     std::span<Record> records, std::span<Exchange> exchanges,
                     SteadyClock::time_point deadline,
                     const MayFollow& may_follow, bool stays) {
  // A loss that comes back after it was accepted is a damaged file of cold
  // rows, which accepting does not mend.
  constexpr int kMostAcceptances = 3;
  std::map<std::string, int> acceptances;  // By message.
  while (true) {
    const absl::Status status =
        RunExchanges(exchanges, deadline, cluster.router->Watch(routes),
                     stays ? nullptr : cluster.router->followers());
    // A primary that has been replaced lacks its successor's writes.
    if (absl::IsDataLoss(status) && routes != cluster.router->routes())
      return absl::UnavailableError("the cluster has changed");
    bool again =
        absl::IsDataLoss(status) && cluster.options.accept_data_loss &&
        ++acceptances[std::string(status.message())] <= kMostAcceptances;
    if (again) {
      RETURN_IF_ERROR(
          AcceptLoss(cluster, *routes, records, exchanges, deadline));
    } else if (absl::IsAborted(status)) {
      ASSIGN_OR_RETURN(again,
                       FollowRestores(cluster, records, deadline, may_follow));
    } else if (absl::IsDataLoss(status)) {
      // A server that has lost a table cannot say what a restore has made of
      // it.
      again = FollowRestores(cluster, records, deadline, may_follow)
                  .value_or(false);
    }

    if (again) continue;
    RETURN_IF_ERROR(CheckNotTooOld(status));
    return records.size() == 1 ? InTable(*records[0], status) : status;
  }
}

}  // namespace sherwood::internal
