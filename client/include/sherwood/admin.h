#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sherwood/checkpoint.h"
#include "sherwood/client_options.h"
#include "sherwood/group.h"
#include "sherwood/table_config.h"

namespace sherwood {

namespace internal {
class Cluster;
}

// Counts the rows that pulls have found since the servers started. A row is hot
// if it was in memory, and cold if it was on disk.
struct Hits {
  // Returns the share that was hot, or nothing if no row has been pulled.
  std::optional<double> rate() const {
    if (hot + cold == 0) return std::nullopt;
    return static_cast<double>(hot) / static_cast<double>(hot + cold);
  }

  uint64_t hot = 0;
  uint64_t cold = 0;
};

// A table's settings and size, added up over all shards.
struct TableInfo {
  TableConfig config;
  uint64_t rows = 0;
  uint64_t bytes = 0;  // The memory that its rows and their maps take.
  // How many shards lack the table. It is 0 unless a server has lost the table,
  // or the table is being created or dropped.
  uint32_t missing_shards = 0;
  // Keys that have no row, since they have yet to occur `min_count` times.
  uint64_t waiting_keys = 0;
  uint64_t waiting_bytes = 0;  // The waiting keys' part of `bytes`.
  // Rows evicted since the servers started or restored the table.
  uint64_t evicted_rows = 0;
  uint64_t cold_rows = 0;  // The part of `rows` that has spilled to disk.
  // The size of the cold rows' files, including replicas.
  uint64_t disk_bytes = 0;
  Hits hits;
};

// Says which rows and waiting keys a shrink removes: those that fail either
// test. A value of 0 turns its test off.
struct ShrinkOptions {
  // Removes rows that were last written longer ago than this, on the table's
  // clock.
  uint32_t max_age_seconds = 0;
  // Removes rows whose keys have occurred less often than this in pushes. A row
  // that has only been assigned is kept.
  uint32_t min_count = 0;
  bool dry_run = false;  // Counts the rows, and removes none.
};

// What a shrink has removed. The counts are too low if a server's reply was
// lost.
struct Shrunk {
  uint64_t removed_rows = 0;
  uint64_t removed_waiting_keys = 0;
};

// The state of a group of workers that train synchronously.
struct GroupInfo {
  std::string name;
  uint32_t size = 0;
  Reduction reduction = Reduction::kMean;
  // Changes each time the workers join, and is 0 until all of them have.
  uint64_t generation = 0;
  uint64_t step = 0;           // The latest step that has begun.
  std::vector<uint32_t> left;  // The workers that have left.
  // The workers that the step, or the join, is waiting for.
  std::vector<uint32_t> missing;
  std::string broken;  // Why the group is broken, or empty.
};

// Manages a cluster's tables, checkpoints and servers. Get one from
// Client::admin. It is cheap to copy, and thread-safe.
class Admin {
 public:
  Admin(const Admin&) = default;
  Admin& operator=(const Admin&) = default;

  // Returns every table, in order of name.
  absl::StatusOr<std::vector<TableInfo>> ListTables() const;

  absl::StatusOr<TableInfo> DescribeTable(const std::string& name) const;

  // Changes the optimizer's hyperparameters, but not its kind.
  absl::Status AlterTable(const std::string& name,
                          const Optimizer& optimizer) const;

  // Replaces all of the table's retention. Rows that the new rules do not keep
  // are removed soon after this has returned.
  absl::Status AlterTable(const std::string& name,
                          const Retention& retention) const;

  // Turns TableConfig::spill on or off. Once it is off, cold rows come back to
  // memory as far as they fit, and none is lost. Turning it on fails with
  // FAILED_PRECONDITION if a server has no data directory.
  absl::Status SetSpill(const std::string& name, bool spill) const;

  // Removes rows while pulls and pushes go on, and returns their memory to the
  // system. The timeout applies to each of its small steps.
  absl::StatusOr<Shrunk> ShrinkTable(const std::string& name,
                                     const ShrinkOptions& options) const;

  // Has the servers make a new table with this one's rows, optimizer state,
  // counts and ages, while pulls and pushes go on. The copy has every write
  // that was acknowledged before the call, and is durable on return. Until then
  // no client sees it, and a failure or a `stop` leaves no copy. The timeout
  // applies only to a server that makes no progress.
  absl::Status CopyTable(const std::string& name, const std::string& new_name,
                         const OnProgress& on_progress = {},
                         const std::stop_token& stop = {}) const;

  // Copies to a new table with these settings, which may have another dim,
  // dtype or optimizer. If `config` has no seed, the copy gets the original's.
  absl::Status CopyTable(const std::string& name, const TableConfig& config,
                         const OnProgress& on_progress = {},
                         const std::stop_token& stop = {}) const;

  // Renames a table without moving any rows. Handles stay with the table, and
  // their config() keeps the old name. Fails with ALREADY_EXISTS if the new
  // name is taken.
  absl::Status RenameTable(const std::string& name,
                           const std::string& new_name) const;

  // Deletes a table and its rows. Calls through its handles then fail with
  // NOT_FOUND.
  absl::Status DropTable(const std::string& name) const;

  // Returns every checkpoint in order of name, including incomplete ones.
  absl::StatusOr<std::vector<CheckpointInfo>> ListCheckpoints() const;

  // Returns the SaveOptions::attachment that a checkpoint was saved with.
  absl::StatusOr<std::string> ReadAttachment(const std::string& name) const;

  // Fails with FAILED_PRECONDITION if the checkpoint is the base of an
  // increment.
  absl::Status DeleteCheckpoint(const std::string& name) const;

  // Returns the groups that still have workers, in order of name.
  absl::StatusOr<std::vector<GroupInfo>> ListGroups() const;

  // In an elastic cluster, moves a server's slots to the others, and returns
  // once that server can be stopped. Progress is counted in slots. The server
  // takes slots again when it restarts.
  absl::Status Drain(const std::string& address,
                     const OnProgress& on_progress = {}) const;

  // Tells an elastic cluster that a server which is down will not return. Slots
  // that were waiting for it, in case it had more writes than their other
  // replicas, then go on without it.
  absl::Status Abandon(const std::string& address) const;

 private:
  friend class Client;
  explicit Admin(std::shared_ptr<internal::Cluster> cluster)
      : cluster_(std::move(cluster)) {}

  std::shared_ptr<internal::Cluster> cluster_;
};

// How well a whole elastic cluster's slots are replicated.
struct Redundancy {
  uint32_t replicas = 0;  // 0 in a fixed cluster.
  // Slots with no replica that is up and known to have every write.
  uint32_t lost = 0;
  uint32_t exposed = 0;  // Slots with some replicas, but too few.
  uint32_t moving = 0;
  // Slots whose replicas could be spread over more zones.
  uint32_t crowded = 0;
};

// The state of a follower, which is a read-only server that keeps up with a
// cluster or with a folder of checkpoints.
struct FollowerInfo {
  std::string source;  // The servers or the folder that it follows.
  bool ready = false;  // It has loaded its tables once.
  // The time since it last had everything that its source had.
  std::chrono::microseconds lag{0};
  // For a cluster, this is how many of its slots' mutations the follower has.
  // For a folder, it is when the checkpoint in service was saved, in seconds
  // since 1970.
  uint64_t version = 0;
  std::string checkpoint;  // The checkpoint in service, if any.
  bool pinned = false;
  // The type of its weights, or empty if each table keeps its own.
  std::string dtype;
  std::string trouble;  // Why it cannot catch up, or empty.
};

// Totals over a server's tables that spill to disk.
struct SpillInfo {
  // The counts of rows include the replicas that the server holds.
  uint64_t hot_rows = 0;
  uint64_t cold_rows = 0;
  uint64_t disk_bytes = 0;
  // The server's --disk-limit, or the room on its disk if that is less.
  uint64_t disk_limit_bytes = 0;
  // The hits, reads and written bytes count from the server's start.
  Hits hits;
  uint64_t disk_reads = 0;  // Each read is of one row.
  uint64_t failed_reads = 0;
  uint64_t written_bytes = 0;
  std::string full;     // Why the tables cannot grow, or empty.
  std::string trouble;  // Why rows cannot be spilled, or empty.
};

// One server's report on itself.
struct ServerInfo {
  std::string address;
  absl::Status status;  // The fields below are set only if this is OK.
  std::string version;
  // The shard is UINT32_MAX if an elastic cluster has given the server none.
  uint32_t shard = 0;
  uint32_t shards = 0;
  uint32_t slots = 0;  // The slots that this server is the primary of.
  uint64_t uptime_s = 0;
  uint64_t tables = 0;
  uint64_t rows = 0;
  uint64_t row_memory_bytes = 0;
  uint64_t resident_bytes = 0;
  uint64_t memory_limit_bytes = 0;
  bool memory_full = false;  // Tables evict, or turn new keys away.
  // The next three counters run from the server's start until this time, which
  // is by its own clock.
  std::chrono::system_clock::time_point time;
  uint64_t pulled_keys = 0;
  uint64_t written_keys = 0;  // Pushed, assigned or erased.
  uint64_t errors = 0;        // Calls that failed.

  // All the slots that it holds: as their primary, as a replica, or while it
  // receives them.
  uint32_t copies = 0;
  bool draining = false;
  bool lacks_etcd = false;
  Redundancy redundancy;
  std::string zone;
  // The server runs, but has not joined its cluster or has been removed from
  // it.
  bool is_outside = false;
  std::string etcd_trouble;   // Why it lacks etcd, or empty.
  std::string lease_trouble;  // Why it holds no lease in etcd, or empty.
  std::optional<FollowerInfo> follower;  // It is absent for a training server.
  std::optional<SpillInfo> spill;        // It is absent unless a table spills.
};

// Asks each of the comma-separated servers about itself. Unlike connecting,
// this works when some are down or missing. Given any server of an elastic
// cluster, it asks every member.
absl::StatusOr<std::vector<ServerInfo>> DescribeServers(
    const std::string& servers, const ClientOptions& options = {});

}  // namespace sherwood
