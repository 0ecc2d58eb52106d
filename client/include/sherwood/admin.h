#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sherwood/checkpoint.h"
#include "sherwood/client_options.h"
#include "sherwood/table_config.h"

namespace sherwood {

namespace internal {
class Cluster;
}

struct TableInfo {
  TableConfig config;
  uint64_t rows = 0;
  uint64_t bytes = 0;  // Of rows and their maps, over all shards.
  // Not 0 if a server has lost the table, or it is being created or dropped.
  uint32_t missing_shards = 0;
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

  // Frees the table's rows. Calls through its handles then fail with NOT_FOUND.
  absl::Status DropTable(const std::string& name) const;

  // In order of name, with those that are incomplete.
  absl::StatusOr<std::vector<CheckpointInfo>> ListCheckpoints() const;

  // FAILED_PRECONDITION if an increment needs it.
  absl::Status DeleteCheckpoint(const std::string& name) const;

 private:
  friend class Client;
  explicit Admin(std::shared_ptr<internal::Cluster> cluster)
      : cluster_(std::move(cluster)) {}

  std::shared_ptr<internal::Cluster> cluster_;
};

struct ServerInfo {
  std::string address;
  absl::Status status;  // The rest is set only if this is OK.
  std::string version;
  uint32_t shard = 0;
  uint32_t shards = 0;
  uint32_t slots = 0;  // That this server has.
  uint64_t uptime_s = 0;
  uint64_t tables = 0;
  uint64_t rows = 0;
  uint64_t row_memory_bytes = 0;
  uint64_t resident_bytes = 0;
  // From its start until `time`, which is by its own clock.
  std::chrono::system_clock::time_point time;
  uint64_t pulled_keys = 0;
  uint64_t written_keys = 0;  // Pushed, assigned or erased.
  uint64_t errors = 0;        // Calls that failed.
};

// Asks each of the comma-separated servers about itself. Unlike connecting, it
// works when some are down or missing.
absl::StatusOr<std::vector<ServerInfo>> DescribeServers(
    const std::string& servers, const ClientOptions& options = {});

}  // namespace sherwood
