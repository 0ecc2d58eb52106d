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

// The rows that pulls have found since the servers started, by where they were.
struct Hits {
  // The share that was in memory, or nothing if no row has been pulled.
  std::optional<double> rate() const {
    if (hot + cold == 0) return std::nullopt;
    return static_cast<double>(hot) / static_cast<double>(hot + cold);
  }

  uint64_t hot = 0;
  uint64_t cold = 0;
};

struct TableInfo {
  TableConfig config;
  uint64_t rows = 0;
  uint64_t bytes = 0;  // Of memory for rows and their maps, over all shards.
  // Not 0 if a server has lost the table, or it is being created or dropped.
  uint32_t missing_shards = 0;
  uint64_t waiting_keys = 0;   // That have yet to occur `min_count` times.
  uint64_t waiting_bytes = 0;  // Their part of `bytes`.
  uint64_t evicted_rows = 0;   // Since the servers started, or restored it.
  uint64_t cold_rows = 0;      // The part of `rows` that has spilled to disk.
  uint64_t disk_bytes = 0;     // Of their files, with those of replicas.
  Hits hits;
};

// A row or a waiting key goes if it fails either test. 0 is no test.
struct ShrinkOptions {
  uint32_t max_age_seconds = 0;  // Since its last write, on the table's clock.
  uint32_t min_count = 0;  // Occurrences in pushes. A row with none is spared.
  bool dry_run = false;    // Only counts what would go.
};

// Too few, if a server's answer was lost on the way.
struct Shrunk {
  uint64_t removed_rows = 0;
  uint64_t removed_waiting_keys = 0;
};

// A synchronous group.
struct GroupInfo {
  std::string name;
  uint32_t size = 0;
  Reduction reduction = Reduction::kMean;
  uint64_t generation = 0;     // 0 while it is forming.
  uint64_t step = 0;           // The latest that has begun.
  std::vector<uint32_t> left;  // Workers.
  std::vector<uint32_t>
      missing;         // Those that the step, or the join, waits for.
  std::string broken;  // Why, if it is.
};

// Administration, from Client::admin. It is cheap to copy, and thread-safe.
class Admin {
 public:
  Admin(const Admin&) = default;
  Admin& operator=(const Admin&) = default;

  // In order of name.
  absl::StatusOr<std::vector<TableInfo>> ListTables() const;

  absl::StatusOr<TableInfo> DescribeTable(const std::string& name) const;

  // Changes the optimizer's hyperparameters, but not its kind.
  absl::Status AlterTable(const std::string& name,
                          const Optimizer& optimizer) const;

  // Replaces all of the table's retention. What the new one does not keep goes
  // soon after this has returned.
  absl::Status AlterTable(const std::string& name,
                          const Retention& retention) const;

  // Changes TableConfig::spill. Without it, cold rows come back to memory as
  // far as they fit, and none is lost. FAILED_PRECONDITION if the table is to
  // spill and a server has no data directory.
  absl::Status SetSpill(const std::string& name, bool spill) const;

  // Removes rows while pulls and pushes go on, and returns their memory to the
  // system. The timeout applies to each of its small steps.
  absl::StatusOr<Shrunk> ShrinkTable(const std::string& name,
                                     const ShrinkOptions& options) const;

  // Has the servers make a new table with this one's rows, optimizer state,
  // counts and ages, while pulls and pushes go on. It has every write that was
  // acknowledged before the call, and is durable on return. Until then nobody
  // sees it, and a failure or a `stop` leaves none. The timeout applies only to
  // a server that makes no progress.
  absl::Status CopyTable(const std::string& name, const std::string& new_name,
                         const OnProgress& on_progress = {},
                         const std::stop_token& stop = {}) const;

  // The same, to a table with these settings, which may have another width,
  // type or optimizer. With no seed it has the original's.
  absl::Status CopyTable(const std::string& name, const TableConfig& config,
                         const OnProgress& on_progress = {},
                         const std::stop_token& stop = {}) const;

  // Moves no rows. Handles stay with the table, and their config() keeps the
  // name that they were opened by. ALREADY_EXISTS if the new name is taken.
  absl::Status RenameTable(const std::string& name,
                           const std::string& new_name) const;

  // Frees the table's rows. Calls through its handles then fail with NOT_FOUND.
  absl::Status DropTable(const std::string& name) const;

  // In order of name, with those that are incomplete.
  absl::StatusOr<std::vector<CheckpointInfo>> ListCheckpoints() const;

  // What a checkpoint was saved with as its SaveOptions::attachment.
  absl::StatusOr<std::string> ReadAttachment(const std::string& name) const;

  // FAILED_PRECONDITION if an increment needs it.
  absl::Status DeleteCheckpoint(const std::string& name) const;

  // In order of name, but for those that all workers have left.
  absl::StatusOr<std::vector<GroupInfo>> ListGroups() const;

  // In an elastic cluster, moves a server's slots to the others, and returns
  // once it can be stopped. Progress is in slots. It takes slots again when it
  // restarts.
  absl::Status Drain(const std::string& address,
                     const OnProgress& on_progress = {}) const;

  // Says that a server which is down will not return. Slots that wait for it,
  // in case it has more writes than their restarted copies, then go on.
  absl::Status Abandon(const std::string& address) const;

 private:
  friend class Client;
  explicit Admin(std::shared_ptr<internal::Cluster> cluster)
      : cluster_(std::move(cluster)) {}

  std::shared_ptr<internal::Cluster> cluster_;
};

// Of a whole elastic cluster, in slots.
struct Redundancy {
  uint32_t replicas = 0;  // 0 in a fixed cluster.
  uint32_t lost = 0;      // With no copy that is up and known to be whole.
  uint32_t exposed = 0;   // With some, but fewer than `replicas`.
  uint32_t moving = 0;
  uint32_t crowded = 0;  // With copies that could be in more zones.
};

// How a follower stands with its source.
struct FollowerInfo {
  std::string source;  // The servers or the folder that it follows.
  bool ready = false;  // It has loaded its tables once.
  // Since it last had all that its source had.
  std::chrono::microseconds lag{0};
  // Of a cluster: how many of its slots' mutations it has. Of a folder: when
  // the checkpoint in service was saved, in seconds since 1970.
  uint64_t version = 0;
  std::string checkpoint;  // The one in service, if any.
  bool pinned = false;
  std::string dtype;    // Of its weights, or empty if each table has its own.
  std::string trouble;  // Why it cannot catch up, or empty.
};

// A server's tables that spill, and their files.
struct SpillInfo {
  uint64_t hot_rows = 0;  // These two include the slots that it follows.
  uint64_t cold_rows = 0;
  uint64_t disk_bytes = 0;
  // Its --disk-limit or, if that is less, what the disk has room for.
  uint64_t disk_limit_bytes = 0;
  Hits hits;  // This and the next three count from the server's start.
  uint64_t disk_reads = 0;  // Of one row each.
  uint64_t failed_reads = 0;
  uint64_t written_bytes = 0;
  std::string full;     // Why the tables cannot grow, or empty.
  std::string trouble;  // Why rows cannot be spilled, or empty.
};

struct ServerInfo {
  std::string address;
  absl::Status status;  // The rest is set only if this is OK.
  std::string version;
  uint32_t shard = 0;  // UINT32_MAX if an elastic cluster gives it no part.
  uint32_t shards = 0;
  uint32_t slots = 0;  // That this server has.
  uint64_t uptime_s = 0;
  uint64_t tables = 0;
  uint64_t rows = 0;
  uint64_t row_memory_bytes = 0;
  uint64_t resident_bytes = 0;
  uint64_t memory_limit_bytes = 0;
  bool memory_full = false;  // Tables evict, or turn new keys away.
  // From its start until `time`, which is by its own clock.
  std::chrono::system_clock::time_point time;
  uint64_t pulled_keys = 0;
  uint64_t written_keys = 0;  // Pushed, assigned or erased.
  uint64_t errors = 0;        // Calls that failed.

  uint32_t copies = 0;  // With the slots that it follows, or is being given.
  bool draining = false;
  bool lacks_etcd = false;
  Redundancy redundancy;
  std::string zone;
  bool is_outside = false;   // It runs, but has not joined or has been put out.
  std::string etcd_trouble;  // Why it lacks etcd, or empty.
  std::string lease_trouble;  // Why it holds no lease in etcd, or empty.
  std::optional<FollowerInfo> follower;  // It is absent for a training server.
  std::optional<SpillInfo> spill;        // It is absent unless a table spills.
};

// Asks each of the comma-separated servers about itself. Unlike connecting, it
// works when some are down or missing. Of an elastic cluster it asks them all.
absl::StatusOr<std::vector<ServerInfo>> DescribeServers(
    const std::string& servers, const ClientOptions& options = {});

}  // namespace sherwood
