#pragma once

#include <optional>
#include <string>

#include "core/mutex.h"
#include "server/access/access.h"
#include "server/metrics/shard_metrics.h"
#include "server/rpc/rpc_metrics.h"

namespace sherwood {

// All that a server says of itself, from before it has recovered. Thread-safe.
class ServerMetrics {
 public:
  ServerMetrics(uint32_t shard, uint32_t shards, const Access& access)
      : shard_index_(shard), shards_(shards), access_(access) {}

  // The server serves from one of these to the other. The node may be null.
  void Attach(ShardMetrics& shard, const Node* node)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void Detach() ABSL_LOCKS_EXCLUDED(mutex_);
  // It waits for no disk.
  absl::Status CheckReady() const ABSL_LOCKS_EXCLUDED(node_mutex_);

  // In Prometheus's text format. It may wait for a disk.
  std::string Scrape() ABSL_LOCKS_EXCLUDED(mutex_);

  RpcMetrics& rpcs() { return rpcs_; }

 private:
  void CollectProcess(Samples& samples) const;

  const uint32_t shard_index_;
  const uint32_t shards_;
  const Access& access_;
  const uint64_t started_us_ = SystemMicros();
  RpcMetrics rpcs_;
  Mutex mutex_;  // Held through a scrape, so taken before any other.
  ShardMetrics* shard_ ABSL_GUARDED_BY(mutex_) = nullptr;
  mutable Mutex node_mutex_;
  // Nothing unless the server serves.
  std::optional<const Node*> node_ ABSL_GUARDED_BY(node_mutex_);
};

}  // namespace sherwood
