#pragma once

#include <deque>
#include <functional>
#include <stop_token>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/timed_condition.h"
#include "server/replication/slot_copy.h"

namespace sherwood {

// One server's copies of all slots, and the writes that wait for other
// servers'. It is the shard's journal, ahead of the log. It makes and takes
// batches, and leaves carrying them to others. Thread-safe.
class Replication final : public Journal {
 public:
  using Committed = std::function<void(const absl::Status&)>;

  struct Outgoing {
    // Whether it should not wait for a heartbeat.
    bool is_urgent() const;
    // Whether another batch should follow at once. If not, it can wait for
    // news, and so take whole writes.
    bool may_have_more() const;
    Parts<Section> ToSend() const;

    std::vector<SlotCopy::Sent> sent;
    SlotCopy::Draft draft;
    // If the batch is full, the slot that the next one should start with.
    std::optional<uint32_t> next_slot;
  };

  // The shard must have recovered. `log` may be null.
  Replication(Engine& engine, Log* log, uint64_t self, size_t most_tail_bytes);

  // Gives the shard its tables and its slots. For one thread at a time.
  absl::Status Adopt(const ClusterState& state) ABSL_LOCKS_EXCLUDED(mutex_);

  bool Wants(uint32_t slot) override;
  void Append(uint32_t slot, uint64_t position, Bytes record) override;
  void FlushIfFull() override;

  // Call this before a write. It fails with UNAVAILABLE while secondaries are
  // far behind.
  absl::Status CheckRoom() const;

  // Calls `committed`, now or from another thread, once every copy has these
  // marks. It fails if the slot map is no longer that of `map_epoch`, which was
  // read before they were applied. They go out at the next Announce.
  void Commit(uint64_t map_epoch, std::vector<SlotMark> marks,
              Committed committed) ABSL_LOCKS_EXCLUDED(mutex_);

  // Fails the writes that wait, and all later ones.
  void Stop() ABSL_LOCKS_EXCLUDED(mutex_);

  // Gathers the next batch for a server, with about `chunk_bytes` of rows for
  // the slots that the server is learning. It replaces what `batch` had, and
  // keeps its memory.
  void Gather(uint64_t server, size_t chunk_bytes, uint32_t first_slot,
              Outgoing& batch);
  // Takes a batch's answers. Returns whether the state now needs a change.
  bool Acknowledge(uint64_t server, const Outgoing& batch,
                   const Parts<Answer>& answers) ABSL_LOCKS_EXCLUDED(mutex_);

  // Applies another server's batch, and puts the answers' records in `reply`.
  // Without disk for the batch's records, or for the rows that must be spilled,
  // it takes no records, and the sender tries again.
  absl::StatusOr<Parts<Answer>> Receive(const Parts<Section>& batch,
                                        bool has_disk, Encoder& reply);

  // A counter that changes whenever there may be something new to gather.
  uint64_t news() const ABSL_LOCKS_EXCLUDED(mutex_);
  void AwaitNews(uint64_t known, SteadyClock::time_point deadline,
                 const std::stop_token& stop) ABSL_LOCKS_EXCLUDED(mutex_);
  void Announce() ABSL_LOCKS_EXCLUDED(mutex_);

  std::deque<SlotCopy>& copies() { return copies_; }
  size_t tail_bytes() const { return context_.tail_bytes; }

 private:
  struct Waiter {
    uint64_t map_epoch;
    std::vector<SlotMark> marks;
    Committed committed;
  };

  // Answers those that need wait no longer.
  void Release() ABSL_LOCKS_EXCLUDED(mutex_);

  SlotCopy::Context context_;
  const size_t most_tail_bytes_;
  std::deque<SlotCopy> copies_;

  mutable Mutex mutex_;  // Never held with another.
  TimedCondition announced_;
  uint64_t news_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t map_epoch_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
