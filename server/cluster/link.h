// Batches on their way between two servers. Each also carries the cluster's
// state to whichever of the two is behind, so news outruns etcd, and reaches a
// server that is cut off from it.

#pragma once

#include <atomic>
#include <thread>

#include "proto/channel.h"
#include "server/cluster/options.h"
#include "server/durability/durability.h"
#include "server/replication/replication.h"
#include "server/service/service.h"

namespace sherwood {

// What links need of their server. Thread-safe.
class LinkHost : public StateKeeper {
 public:
  virtual absl::Status Adopt(Bytes encoded_state) = 0;
  // Of the state that the server acts on. That of state() may be later.
  virtual uint64_t adopted_epoch() const = 0;
  virtual void WantChange() = 0;

 protected:
  ~LinkHost() = default;
};

struct LinkContext {
  LinkHost& host;
  Shard& shard;
  Replication& replication;
  Durability& durability;
  const ClusterOptions& options;
  // All links share one rate for the rows that they copy.
  std::atomic<SteadyClock::time_point> next_chunk = {};
  std::atomic<uint64_t> moved_bytes = 0;
};

// A thread that sends to one server, a batch at a time.
class Link {
 public:
  Link(LinkContext& context, ClusterState::Server peer);

  const ClusterState::Server& peer() const { return peer_; }
  bool has_answered() const { return answered_; }
  // It has failed for so long that writes should go on without it.
  bool is_silent() const { return silent_; }
  bool is_short_of_memory() const { return short_ && !silent_; }

 private:
  void Run(const std::stop_token& stop);
  // Returns whether the batch has moved anything on.
  absl::StatusOr<bool> Send(const std::shared_ptr<Replication::Outgoing>& batch,
                            const std::stop_token& stop);
  void NoteFailure(const absl::Status& status);

  LinkContext& context_;
  const ClusterState::Server peer_;
  std::atomic<bool> answered_ = false;
  std::atomic<bool> silent_ = false;
  std::atomic<bool> short_ = false;

  // For the thread alone.
  std::unique_ptr<internal::Channel> channel_;
  uint64_t peer_epoch_ = 0;
  std::optional<SteadyClock::time_point> failing_since_;
  std::jthread thread_;
};

// The other end of other servers' links.
Service PeersService(LinkContext& context);

}  // namespace sherwood
