#pragma once

#include <deque>

#include "core/settings.h"
#include "server/cluster/planner.h"
#include "server/replication/replication.h"
#include "tests/support/test_shard.h"

namespace sherwood {

// Shards that replicate to each other by hand, with no threads and no etcd.
// Server i has id i + 1, and there is one table, of id 1.
class ReplicaSet {
 public:
  struct Server final : StateKeeper {
    Server(const ReplicaSet& set, uint64_t id)
        : set(set), id(id), replication(shard.engine, nullptr, id, SIZE_MAX) {
      shard.set_keeper(this);
    }

    SharedState state() const override { return set.state_; }
    absl::Status Change(Edit) override { return absl::UnavailableError(""); }

    const ReplicaSet& set;
    const uint64_t id;
    TestShard shard{0, SlotMap::Unassigned(kSlots), SystemMicros, 64 << 20};
    Replication replication;
  };

  static constexpr uint32_t kSlots = 2;

  explicit ReplicaSet(uint32_t replicas, bool spill = false) {
    ClusterState state = {.id = 1, .replicas = replicas};
    state.slots.resize(kSlots);
    TableConfig config = {"t", 2, Sgd{1}, Constant{0}};
    config.spill = spill;
    state.tables.Put({{1, 1, true, Complete(config).value()}}).IgnoreError();
    state_ = std::make_shared<const ClusterState>(state);
  }

  Server& operator[](size_t i) { return servers_[i]; }
  size_t size() const { return servers_.size(); }
  const ClusterState& state() const { return *state_; }

  void Add() { servers_.emplace_back(*this, size() + 1); }

  // No server hears of it until it is told.
  void Edit(absl::FunctionRef<void(ClusterState&)> edit) {
    ClusterState next = *state_;
    ++next.epoch;
    edit(next);
    next.FinishEdit(*state_);
    state_ = std::make_shared<const ClusterState>(next);
  }

  void Tell(size_t i) {
    servers_[i].replication.Adopt(*state_).IgnoreError();
    for (SlotCopy& copy : servers_[i].replication.copies()) {
      if (copy.NeedsWipe()) copy.Wipe();
    }
  }

  std::vector<Report> Reports() const {
    std::vector<Report> reports;
    reports.reserve(size());
    for (const Server& server : servers_)
      reports.push_back({.server = {server.id, server.shard.process_id(),
                                    std::to_string(server.id)},
                         .memory_bytes = 1 << 30});
    return reports;
  }

  // One change of the state, as all the servers would ask for.
  void Decide() {
    Edit([&](ClusterState& state) {
      for (Server& server : servers_) {
        for (SlotCopy& copy : server.replication.copies())
          copy.Amend({}, state);
      }
      Plan(Reports(), state);
    });
    for (size_t i = 0; i < size(); ++i) Tell(i);
  }

  // One batch, and its answer.
  void Exchange(size_t from, size_t to) {
    Replication::Outgoing batch;
    servers_[from].replication.Gather(to + 1, 1 << 20, 0, batch);
    Encoder records;
    const auto answers = servers_[to].replication.Receive(
        batch.ToSend(), /*has_disk=*/true, records);
    servers_[from].replication.Acknowledge(to + 1, batch, answers.value());
  }

  // Adds 1 to a row. The slots that are closed fail in the result.
  Written AddOne(size_t i, Key key, WriteId id = {}) {
    constexpr float kGradient[] = {-1, -1};
    TestShard& shard = servers_[i].shard;
    return shard
        .Write(WriteKind::kPush, id,
               {{shard.catalog().Find(1).value(), {&key, 1}, kGradient}})
        .value();
  }

 private:
  SharedState state_;
  std::deque<Server> servers_;
};

}  // namespace sherwood
