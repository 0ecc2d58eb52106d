// What servers send each other. The messages are ours, and not protobuf's.

#pragma once

#include "proto/rope.h"
#include "server/replication/batch.h"
#include "server/state/cluster_state.h"

namespace sherwood {

// This method takes a batch, or a fragment of one, and answers a complete
// batch.
inline constexpr char kReplicateMethod[] = "/sherwood.peers.v1.Peers/Replicate";

// What a request starts with. A batch that is too large for one message, as
// when a slot remembers very many writers, goes in several fragments.
struct Fragment {
  static constexpr size_t kBytes = 40;

  Rope Before(const Rope& payload) const;
  static absl::StatusOr<Fragment> Of(const Rope& request);

  uint64_t sender = 0;  // The sender's ClusterState::Server::life.
  uint64_t batch = 0;   // It differs for each of the sender's batches.
  uint64_t offset = 0;
  uint64_t total = 0;
};

// What a batch and its answer both start with.
struct Envelope {
  // The parts' records are not copied, and `owner` keeps them alive.
  template <typename Part>
  Rope Seal(const Parts<Part>& parts, const Rope::Owner& owner) const;

  // The parts point into the message.
  template <typename Part>
  static absl::StatusOr<std::pair<Envelope, Parts<Part>>> Open(Bytes message);

  uint64_t life = 0;   // The life of the server that was called.
  uint64_t epoch = 0;  // The epoch of the state that the sender acts on.
  bool is_short_of_memory = false;
  SharedState news;  // The sender's state, if the other side's is older.
};

}  // namespace sherwood
