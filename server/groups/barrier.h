#pragma once

#include <functional>
#include <map>
#include <vector>

#include "core/member.h"
#include "server/groups/step_piece.h"
#include "server/rpc/budget.h"

namespace sherwood {

// What all the groups on one server have in common.
struct GroupResources {
  GroupResources(size_t needed_bytes, size_t ahead_bytes)
      : needed(needed_bytes), ahead(ahead_bytes) {}

  // A step cannot go on without each worker's piece for its lowest slot, so
  // those pieces have a budget that later ones cannot take.
  Budget needed;
  Budget ahead;
  std::atomic<uint64_t> steps = 0;
  std::atomic<uint64_t> breaks = 0;
};

// One generation of one group, on one server. It holds pieces until a slot has
// one from each worker, and answers a piece once all its slots have applied the
// step. What must outlive a restart is in the slots: the last step, and who has
// left. Not thread-safe.
class Barrier {
 public:
  using Done = std::function<void(const absl::StatusOr<Written>&)>;

  struct State {
    Member member;
    uint64_t step = 0;  // The latest that any worker has begun.
    std::vector<uint32_t> left;
    std::vector<uint32_t> missing;  // Those that the step waits for.
    absl::Status broken;
  };

  Barrier(Engine& engine, GroupResources& resources, const Member& member);

  // `done` is called once, now or by a later method.
  void Push(uint32_t worker, StepPiece piece, const Done& done);
  absl::Status Leave(uint32_t worker, uint64_t last_step);
  // Call this periodically. A piece that is past its deadline breaks the group.
  void Tick(SteadyClock::time_point now);

  // Fails the pieces that wait.
  void Dismiss(const absl::Status& status);

  const Member& member() const { return member_; }
  bool is_waiting() const { return !held_.empty(); }
  bool all_left() const { return active_ == 0; }
  State state() const;

 private:
  struct Held {
    StepPiece piece;
    // The piece's slots that have yet to apply the step.
    std::vector<uint32_t> waiting;
    Budget::Grant grant;
    Done done;
  };

  struct Rate {
    uint32_t worker;
    std::optional<float> value;
  };

  WriteId IdOf(const StepPiece& piece) const {
    return {writer_, piece.sequence, piece.step};
  }
  uint64_t WriterFor(uint32_t leaver) const {
    return Mix64(writer_ + 1 + leaver);
  }

  void FollowMap();
  absl::Status Admit(uint32_t worker, Held& held);
  absl::Status CheckRates(uint32_t worker, const StepPiece& piece);
  absl::Status DropEarlierTry(uint32_t worker, const StepPiece& piece);
  bool IsNeededNow(const Held& held);
  void Advance();
  void Break(const absl::Status& cause);
  absl::Status RecordLeaving(uint32_t worker);
  std::vector<uint32_t> Missing() const;

  Engine& engine_;
  Shard& shard_;
  GroupResources& resources_;
  const Member member_;
  const uint64_t writer_;
  std::shared_ptr<const SlotAssignment> assignment_;
  std::vector<bool> left_;
  uint32_t active_ = 0;
  SteadyClock::time_point next_record_;
  // That of the last record of a leaver. It grows whatever the clock does.
  uint64_t last_sequence_ = 0;
  absl::Status broken_;

  uint64_t step_ = 0;
  size_t applied_slots_ = 0;
  std::map<uint64_t, Rate> rates_;      // By table.
  std::multimap<uint32_t, Held> held_;  // By worker.
  std::vector<uint32_t> arrived_;       // How many pieces each slot has.
};

}  // namespace sherwood
