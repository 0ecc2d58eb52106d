#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cluster.h"
#include "core/table_record.h"
#include "sherwood/admin.h"

namespace sherwood::internal {

// One call's dealings with the cluster's list of tables. It carries shard 0's
// decisions to the other shards, in the steps that admin.proto gives, and
// finishes what another client left half done.
class TableRegistry {
 public:
  explicit TableRegistry(Cluster& cluster)
      : TableRegistry(cluster, cluster.Deadline()) {}
  TableRegistry(Cluster& cluster, SteadyClock::time_point deadline)
      : cluster_(cluster), deadline_(deadline) {}

  absl::StatusOr<TableRecord> Create(const TableConfig& config,
                                     bool exist_ok) const;
  absl::StatusOr<TableRecord> Open(const std::string& name) const;
  // Opens the table that a handle refers to, whatever its name is now.
  absl::StatusOr<TableRecord> Reopen(const Record& record) const;
  // Returns that table's name now or, if the table has gone, its last name.
  absl::StatusOr<std::string> NameOf(const Record& record) const;
  // Fails with ALREADY_EXISTS if a table has the name.
  absl::Status CheckFree(const std::string& name) const;
  // Checks that every shard has a data directory, since no shard can refuse
  // what shard 0 has decided.
  absl::Status CheckCanSpill(const std::string& name) const;
  absl::Status Alter(const std::string& name,
                     const Alteration& alteration) const;
  absl::Status Drop(const std::string& name) const;
  absl::StatusOr<TableInfo> Describe(Record record) const;
  absl::StatusOr<std::vector<TableInfo>> List() const;

  // Makes a table again on the shards that have lost it or, if another client
  // has since made one with the same settings, returns that one.
  absl::StatusOr<Record> Recover(const Record& lost) const;

  // What a restore has put in a table's place, or the table itself if none has.
  struct Successor {
    Record record;
    SteadyClock::time_point restored;
  };
  absl::StatusOr<Successor> Follow(const Record& record) const;

  // Carries shard 0's decision to restore a table to the others, and points
  // this client's handles at it.
  absl::Status Adopt(const TableRecord& restored) const;

  // Brings every shard's record up to this one, or to a newer one that a shard
  // has. Returns the newest record.
  absl::StatusOr<TableRecord> Spread(TableRecord record) const;

  // Finishes the renames and copies that shard 0 has decided, and drops the
  // drafts that it has given up. Otherwise a shard may have a table by a name
  // that is no longer its own. Returns shard 0's records by id, if it had to
  // look at them.
  absl::StatusOr<std::map<uint64_t, TableRecord>> FreeOldNames() const;

  // Returns the ids of the tables with these names or, given no names, of all
  // tables.
  absl::StatusOr<std::vector<uint64_t>> IdsOf(
      std::set<std::string> names) const;

  // Forgets the writes acknowledged by each shard that has only these tables,
  // which were just restored. The loss of those writes is then no longer an
  // error.
  absl::Status ForgetWritesIfOnly(const std::set<uint64_t>& ids) const;

 private:
  struct Found {
    TableRecord record;
    uint64_t restored_ago_us;
    bool everywhere;   // Every shard has the table.
    bool level;        // Every shard also has the same record, which is ready.
    bool is_on_first;  // The record is shard 0's.
  };

  // These may find a draft.
  absl::StatusOr<Found> Find(const std::string& name) const;
  absl::StatusOr<Found> Find(const v1::DescribeTableRequest& request) const;
  // Followers get and lose a table each in its own time, and no client can
  // hurry them. So this waits until the shards agree.
  absl::StatusOr<Found> FindOnFollowers(
      const v1::DescribeTableRequest& request) const;
  // Finds a table by its identity. Fails with NOT_FOUND if no shard has the
  // table or one that has replaced it.
  absl::StatusOr<Found> Trace(const TableRecord& record) const;
  // Traces a table or, failing that, finds the table that has its name.
  absl::StatusOr<Found> FindAgain(const TableRecord& record) const;
  // Spreads a record that some shard lacks. A read-only client waits for
  // another client to do so.
  absl::StatusOr<TableRecord> FinishCreating(Found found) const;
  // Points the handles on `old` at its successor, unless the settings differ.
  absl::Status Succeed(const TableRecord& old,
                       const TableRecord& successor) const;
  absl::Status DropEverywhere(uint64_t id) const;

  Cluster& cluster_;
  const SteadyClock::time_point deadline_;
};

}  // namespace sherwood::internal
