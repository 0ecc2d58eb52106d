#pragma once

#include <list>

#include "base/mutex.h"
#include "base/timed_condition.h"
#include "server/cluster/checkup.h"
#include "server/cluster/janitor.h"
#include "server/cluster/presence.h"
#include "server/cluster/state_repair.h"
#include "server/memory/memory_plan.h"

namespace sherwood {

// A server's life in an elastic cluster: it follows the state, keeps a link to
// each other server, asks for the changes that its slots need and, while it is
// the planner, plans. Thread-safe.
class Node final : public LinkHost {
 public:
  // The shard must have recovered. The node must adopt a state before it
  // serves.
  Node(Etcd& etcd, const ClusterOptions& options, const MemoryPlan& memory,
       ServerFiles files, uint64_t id, Engine& engine, Durability& durability);

  // Joins the cluster. Call it once the server answers at the address.
  void Join(const std::string& address);
  // Asks the planner to move this server's slots to the others.
  void Drain();
  // Ends its threads and its lease, and fails the writes that wait.
  void Leave();

  SharedState state() const override ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Change(Edit edit) override;
  absl::Status Adopt(SharedState next) override
      ABSL_LOCKS_EXCLUDED(adopt_mutex_, mutex_);
  uint64_t adopted_epoch() const override { return adopted_epoch_; }
  void WantChange() override ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns OK while the server is a working member and every slot has its
  // copies, so that a rolling restart may go on to the next server.
  absl::Status CheckReady() const ABSL_LOCKS_EXCLUDED(mutex_);
  // Why it cannot follow the state in etcd, or empty.
  std::string etcd_trouble() const ABSL_LOCKS_EXCLUDED(mutex_);
  // Why it holds no lease, or empty.
  std::string lease_trouble() const ABSL_LOCKS_EXCLUDED(mutex_);
  bool reaches_etcd() const { return etcd_trouble().empty(); }
  size_t unreachable_servers() const { return unreachable_servers_; }
  // Whether the state has this life of the server, and has it up.
  bool IsMemberOf(const ClusterState& state) const;

  uint64_t id() const { return id_; }
  LinkContext& context() { return context_; }
  StateRepair& repair() { return repair_; }
  Service PeersService() { return inbox_.AsService(); }
  void NoteClient() { checkup_.NoteClient(); }

 private:
  void Tend(const std::stop_token& stop);
  bool AwaitOwnAnswer(const std::stop_token& stop);
  void NoteEtcd(const absl::Status& looked) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status CheckFit(const absl::Status& looked);
  void TendLinks();
  bool LacksRoomElsewhere() const;
  absl::Status Look();

  Etcd& etcd_;
  const ServerFiles files_;
  const uint64_t id_;
  StateStore store_;
  Replication replication_;
  LinkContext context_;
  StateRepair repair_{store_};
  Inbox inbox_{context_};
  Checkup checkup_{context_, inbox_};
  std::atomic<uint64_t> adopted_epoch_ = 0;
  std::atomic<size_t> unreachable_servers_ = 0;
  std::atomic<bool> drains_ = false;
  std::atomic<bool> has_been_ready_ = false;

  Mutex adopt_mutex_;  // Taken before any other.
  mutable Mutex mutex_;
  TimedCondition woken_;
  SharedState state_ ABSL_GUARDED_BY(mutex_);
  bool wants_change_ ABSL_GUARDED_BY(mutex_) = false;
  std::string etcd_trouble_ ABSL_GUARDED_BY(mutex_);
  const Presence* presence_ ABSL_GUARDED_BY(mutex_) = nullptr;

  // Only the `tender_` thread uses these.
  Report report_;
  LiveServers servers_;
  std::list<Link> links_;
  // What the planner last found nothing to do about.
  std::pair<uint64_t, std::vector<Report>> planned_;

  std::optional<Janitor> janitor_;
  std::jthread tender_;
};

}  // namespace sherwood
