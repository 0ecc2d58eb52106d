// What pulls, writes and scans have in common.

#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "client/calls/pieces.h"
#include "client/session.h"
#include "client/transport/exchange.h"
#include "client/transport/fork_guard.h"
#include "core/limits.h"
#include "proto/marks_codec.h"

namespace sherwood::internal {

// Larger calls go in several requests, which a server works on side by side.
inline constexpr size_t kPieceBytes = 4 << 20;

// The batches of a call that name one table, and their keys end to end.
struct TableBatches {
  Record record;
  std::vector<size_t> batches;
  std::span<const Key> keys;
  PooledArray<Key> joined;  // Holds `keys` if there are several batches.
};

inline absl::Status InTable(const TableRecord& record,
                            const absl::Status& status) {
  return status.ok()
             ? status
             : Within(absl::StrCat("table '", record.config.name, "'"), status);
}

template <typename Batch>
absl::StatusOr<std::vector<TableBatches>> GroupByTable(
    const Cluster& cluster, std::span<const Batch> batches) {
  RETURN_IF_ERROR(CheckNotForked());
  std::vector<TableBatches> groups;
  absl::flat_hash_map<uint64_t, size_t> group_of;
  for (size_t i = 0; i < batches.size(); ++i) {
    const auto& [session, handle] = Internals::Of(batches[i].table);
    const Record record = cluster.known_tables.Latest(handle);
    if (session->cluster.get() != &cluster)
      return InTable(*record, Invalid("it was opened by another client"));
    const auto [entry, is_new] =
        group_of.try_emplace(record->id, groups.size());
    if (is_new) groups.push_back({record});
    groups[entry->second].batches.push_back(i);
  }
  if (groups.size() > kMaxTables)
    return Invalid("a call has at most ", kMaxTables, " tables");
  for (TableBatches& group : groups) {
    size_t count = 0;
    for (const size_t i : group.batches) count += batches[i].keys.size();
    if (count > kMaxCallKeys)
      return InTable(*group.record, Invalid("a call has at most ", kMaxCallKeys,
                                            " keys for a table"));
    group.keys = batches[group.batches[0]].keys;
    if (group.batches.size() == 1) continue;
    group.joined = PooledArray<Key>(count);
    Key* end = group.joined.data();
    for (const size_t i : group.batches)
      end = std::ranges::copy(batches[i].keys, end).out;
    group.keys = group.joined.span();
  }
  return groups;
}

// Fills in the routing fields that every request for rows has. Returns the
// marks that it added.
template <typename Request>
std::vector<SlotMark> AddRouting(const Cluster& cluster, const Routes& routes,
                                 std::span<const uint32_t> slots,
                                 Request& request) {
  request.set_slot_map_epoch(routes.map.epoch);
  std::vector<SlotMark> marks = cluster.acknowledged.In(slots);
  for (const SlotMark& mark : marks) AddMark(*request.mutable_seen(), mark);
  return marks;
}

// Returns a piece's part of an array that has an entry for each routed key.
template <typename T>
Rope KeysOf(const Piece& piece, const PooledArray<T>& array,
            const Rope::Owner& owner) {
  Rope rope;
  for (const Piece::Run& run : piece.runs)
    rope.Append(array.span().subspan(run.first.key, run.key_count()), owner);
  return rope;
}

// The tables that a request names: those that have keys in its piece.
struct NamedTables {
  std::vector<TableIndex> indices;  // Indices into the call's tables.
  Rope key_tables;                  // For each key, an index into `indices`.
};
NamedTables AddTables(std::span<const Record> records,
                      const std::shared_ptr<const RoutedKeys>& routed,
                      const Piece& piece,
                      google::protobuf::RepeatedPtrField<v1::TablePart>& parts);

// Returns the most informative of a reply's failures, or OK.
absl::Status StatusOf(
    const google::protobuf::RepeatedPtrField<v1::SlotFailure>& failures);

// Says whether a call may go on with tables that were restored at that time.
using MayFollow = std::function<bool(SteadyClock::time_point restored)>;

// Runs a call's exchanges, and carries on after a restore or, if the client
// accepts it, a loss of data. Either may replace `records`. UNAVAILABLE means
// that `routes` are outdated. When a follower fails, the call moves to another
// unless `stays` is set.
absl::Status RunCall(Cluster& cluster, const SharedRoutes& routes,
                     std::span<Record> records, std::span<Exchange> exchanges,
                     SteadyClock::time_point deadline,
                     const MayFollow& may_follow, bool stays = false);

}  // namespace sherwood::internal
