// Batches on their way between two servers. Each also carries the cluster's
// state to whichever of the two is behind, so news outruns etcd, and reaches a
// server that is cut off from it.

#pragma once

#include <atomic>
#include <thread>

#include "server/cluster/envelope.h"
#include "server/cluster/options.h"
#include "server/durability/durability.h"
#include "server/replication/replication.h"
#include "transport/channel.h"

namespace sherwood {

// What links need of their server. Thread-safe.
class LinkHost : public StateKeeper {
 public:
  virtual absl::Status Adopt(SharedState state) = 0;
  // The epoch of the state that the server acts on. That of state() may be
  // later.
  virtual uint64_t adopted_epoch() const = 0;
  // Asks the server to look soon at whether the state needs a change.
  virtual void WantChange() = 0;

 protected:
  ~LinkHost() = default;
};

// What a server's links and its inbox share.
struct LinkContext {
  // Returns the envelope for a call to the server of this life, or for that
  // server's answer.
  Envelope EnvelopeFor(uint64_t life, uint64_t other_epoch) const;
  // Checks who was called, and adopts the state that the envelope has.
  absl::Status Accept(const Envelope& envelope, uint64_t life) const;

  LinkHost& host;
  Shard& shard;
  const Spiller& spiller;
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
  // When the link sent the last batch that has been answered.
  std::optional<SteadyClock::time_point> answered() const;
  // Whether the peer has failed for so long that writes should go on without
  // it.
  bool is_silent() const { return silent_; }
  bool is_short_of_memory() const { return short_ && !silent_; }

 private:
  void Run(const std::stop_token& stop);
  // Returns whether the batch has moved anything on.
  absl::StatusOr<bool> Send(const std::shared_ptr<Replication::Outgoing>& batch,
                            const std::stop_token& stop);
  absl::StatusOr<Rope> Call(const Rope& batch, const std::stop_token& stop);
  void NoteFailure(const absl::Status& status);

  LinkContext& context_;
  const ClusterState::Server peer_;
  std::atomic<SteadyClock::time_point> answered_ =
      SteadyClock::time_point::min();
  std::atomic<bool> silent_ = false;
  std::atomic<bool> short_ = false;

  // Only the link's thread uses these.
  std::unique_ptr<internal::Channel> channel_;
  uint64_t peer_epoch_ = 0;
  uint32_t first_slot_ = 0;
  std::optional<SteadyClock::time_point> failing_since_;
  std::jthread thread_;
};

}  // namespace sherwood
