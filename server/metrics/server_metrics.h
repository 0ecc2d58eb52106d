#pragma once

#include <functional>
#include <string>

#include "base/mutex.h"
#include "server/access/access.h"
#include "server/metrics/samples.h"
#include "server/rpc/rpc_metrics.h"

namespace sherwood {

// All that a server says of itself, from before it has recovered. Thread-safe.
class ServerMetrics {
 public:
  ServerMetrics(uint32_t shard, uint32_t shards, const Access& access)
      : shard_index_(shard), shards_(shards), access_(access) {}

  using Collect = std::function<void(Samples&)>;
  using Check = std::function<absl::Status()>;

  // The server counts as serving from Attach until Detach.
  void Attach(Collect collect, Check check_ready) ABSL_LOCKS_EXCLUDED(mutex_);
  void Detach() ABSL_LOCKS_EXCLUDED(mutex_);
  // CheckReady waits for no disk.
  absl::Status CheckReady() const ABSL_LOCKS_EXCLUDED(ready_mutex_);

  // Returns all metrics in Prometheus's text format. It may wait for a disk.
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
  Collect collect_ ABSL_GUARDED_BY(mutex_);
  mutable Mutex ready_mutex_;
  Check check_ready_ ABSL_GUARDED_BY(ready_mutex_);
};

}  // namespace sherwood
