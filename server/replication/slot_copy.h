#pragma once

#include <future>
#include <optional>
#include <set>
#include <vector>

#include "server/replication/slot_walk.h"
#include "server/replication/tail.h"
#include "server/state/cluster_state.h"
#include "storage/log/log.h"

namespace sherwood {

// One server's part in keeping one slot's copies alike. Thread-safe.
//
// All copies hold a prefix of one stream of mutations. A copy takes records
// only in the term that it knows, so once it has heard of a new primary, the
// old one can get no write committed. The new one first asks each secondary
// where it ends, takes what that has more, and only then opens the slot. Copies
// that have restarted have no records to give, so among those the longest
// becomes the primary.
class SlotCopy {
 public:
  struct Context {
    Engine& engine;
    Shard& shard;
    Log* log;  // May be null.
    uint64_t self;
    std::atomic<size_t> tail_bytes = 0;
  };

  // A section on its way, and what its answer will confirm.
  struct Sent {
    Section section;
    std::optional<SlotWalk> walk;
    SlotDigest digest;
  };

  // What the sender shares between all the sections of one batch.
  struct Draft {
    Encoder records;
    size_t chunk_bytes_left = 0;
    SteadyClock::duration chunk_time_left{};
  };

  // What the receiver shares between them.
  struct Scratch {
    StoredTable* Find(uint64_t id);  // It serves as a FindTable.

    const Catalog& catalog;
    LogRecord record;
    absl::flat_hash_map<uint64_t, Catalog::Table> tables;  // Null if dropped.
  };

  // What a primary's server has concluded about the others.
  struct Verdict {
    // The server reaches only etcd, and so must not take the others for gone.
    bool is_cut_off = false;
    std::set<uint64_t> failing;  // Writes should go on without these.
  };

  SlotCopy(Context& context, uint32_t index);

  // A server that has restarted has no role until it is `recognized`.
  void Assign(const ClusterState& state, bool recognized)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // The primary's methods follow.

  // Call this under the slot's lock. It returns null if no other copy needs the
  // records.
  Tail* tail() { return keeps_tail_ ? &tail_ : nullptr; }
  // The position that every copy which counts toward a commit has reached.
  uint64_t committed() const { return committed_; }

  std::optional<Sent> Gather(uint64_t server, Draft& draft)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Returns whether the state now needs a change.
  bool Acknowledge(uint64_t server, const Sent& sent, const Answer& answer,
                   Bytes records) ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns a future for each secondary, which says whether it holds what this
  // copy does, or nothing if the copies change first.
  std::vector<std::pair<uint64_t, std::future<std::optional<bool>>>> Compare()
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Gives up copying to a server, so that the tail need not be kept for it.
  void StopCopyingTo(uint64_t server) ABSL_LOCKS_EXCLUDED(mutex_);

  // Edits the state if this is still the primary. It ends an election, admits a
  // learner that is ready, and removes copies that are leaving, failing or not
  // trusted. If this copy is damaged, it names another primary, which then
  // removes it.
  void Amend(const Verdict& verdict, ClusterState& state)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // The methods of a secondary or a learner follow.

  Answer Receive(const Section& section, Bytes records, Scratch& scratch,
                 Encoder& reply) ABSL_LOCKS_EXCLUDED(mutex_);

  // Whether the server has rows of the slot that it should not. It stays so
  // until Wipe.
  bool NeedsWipe() ABSL_LOCKS_EXCLUDED(mutex_);
  void Wipe() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  enum Role : uint8_t { kNone, kUnrecognized, kLearner, kSecondary, kPrimary };
  enum Contents : uint8_t { kStale, kEmpty, kStream };

  // A comparison that is dropped answers with nothing.
  using Promise = std::promise<std::optional<bool>>;
  struct Abandon {
    void operator()(Promise* promise) const {
      promise->set_value(std::nullopt);
      delete promise;
    }
  };
  using Comparison = std::unique_ptr<Promise, Abandon>;

  // Another copy, as its primary sees it.
  struct Peer {
    enum Stage : uint8_t { kAsking, kAhead, kCopying, kStreaming, kFailed };

    bool needs_tail() const { return counts() || stage == kCopying; }
    // Whether commits wait for it. They wait for a learner once it has all the
    // rows.
    bool counts() const { return in_sync || must_have.has_value(); }

    ClusterState::Copy copy;
    bool in_sync = false;
    Stage stage = kAsking;
    uint64_t acknowledged = 0;
    uint64_t told_floor = 0;
    std::vector<std::byte> reset;  // A learner's first record, until it has it.
    std::optional<SlotWalk> walk;
    std::optional<uint64_t> must_have;  // All that was committed without it.
    std::vector<Comparison> comparisons;
  };

  Peer* Find(uint64_t server) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AssignPeers(const ClusterState::Placement& placement)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status GatherChunks(Draft& draft, Sent& sent) const;
  void FailCopy(Peer& peer, const absl::Status& why)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Level(Peer& peer, Mark end, Bytes records)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Elect(uint64_t epoch, ClusterState::Placement& placement) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void BeginCopy(Peer& peer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns the position that all peers have reached, leaving out `except`.
  uint64_t Floor(const Peer* except) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void UpdateCommitted() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Apply(Bytes records, uint64_t floor, Scratch& scratch)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Mark End() const;

  Context& context_;
  const uint32_t index_;
  Slot& slot_;
  Tail tail_;
  std::atomic<bool> keeps_tail_ = false;
  std::atomic<uint64_t> committed_ = 0;

  Mutex mutex_;  // Taken before the catalog's or the slot's.
  Role role_ ABSL_GUARDED_BY(mutex_) = kUnrecognized;
  Contents contents_ ABSL_GUARDED_BY(mutex_) = kStale;
  uint64_t term_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t since_ ABSL_GUARDED_BY(mutex_) = 0;
  bool electing_ ABSL_GUARDED_BY(mutex_) = false;
  bool open_ ABSL_GUARDED_BY(mutex_) = false;
  // As the primary, it has met a row that its disk has damaged.
  bool is_damaged_ ABSL_GUARDED_BY(mutex_) = false;
  SteadyClock::time_point next_copy_ ABSL_GUARDED_BY(mutex_);
  std::vector<Peer> peers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
