#pragma once

#include <condition_variable>
#include <list>

#include "server/cluster/link.h"
#include "server/cluster/presence.h"

namespace sherwood {

// A server's life in an elastic cluster: it follows the state, keeps a link to
// each other server, asks for the changes that its slots need and, while it is
// the planner, plans. Thread-safe.
class Node final : public LinkHost {
 public:
  // Reads the cluster's state, or makes the cluster unless `must_exist`.
  // UNAVAILABLE while etcd is away, or servers of an earlier version run.
  static absl::StatusOr<ClusterState> Found(Etcd& etcd,
                                            const ClusterOptions& options,
                                            uint32_t slots, bool must_exist);

  // For a shard that has recovered. It must adopt a state before it serves.
  Node(Etcd& etcd, const ClusterOptions& options, uint64_t id, Shard& shard,
       Durability& durability, size_t most_tail_bytes);

  // For once the server answers at the address.
  void Join(const std::string& address);
  // Ends its threads and its lease, and fails the writes that wait.
  void Leave();

  std::shared_ptr<const ClusterState> state() const override
      ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Change(Edit edit) override;
  absl::Status Adopt(Bytes encoded_state) override
      ABSL_LOCKS_EXCLUDED(adopt_mutex_, mutex_);
  uint64_t adopted_epoch() const override { return adopted_epoch_; }
  void WantChange() override ABSL_LOCKS_EXCLUDED(mutex_);

  uint64_t id() const { return id_; }
  bool reaches_etcd() const { return reaches_etcd_; }
  LinkContext& context() { return context_; }

 private:
  void Tend(const ClusterState::Server& self, const std::stop_token& stop);
  bool AwaitOwnAnswer(const ClusterState::Server& self,
                      const std::stop_token& stop);
  absl::Status Look();
  void TendLinks();
  void WipeStaleSlots(const std::stop_token& stop);

  Etcd& etcd_;
  const uint64_t id_;
  Replication replication_;
  LinkContext context_;
  std::atomic<uint64_t> adopted_epoch_ = 0;
  std::atomic<bool> reaches_etcd_ = true;

  Mutex adopt_mutex_;  // Taken before any other.
  mutable Mutex mutex_;
  std::condition_variable_any woken_;
  std::shared_ptr<const ClusterState> state_ ABSL_GUARDED_BY(mutex_);
  bool wants_change_ ABSL_GUARDED_BY(mutex_) = false;

  // For the tending thread alone.
  Roll roll_;
  int64_t revision_ = 0;
  std::list<Link> links_;

  std::unique_ptr<Presence> presence_;
  std::jthread wiper_;
  std::jthread tender_;
};

}  // namespace sherwood
