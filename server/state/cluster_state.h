#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/slot_map.h"
#include "server/catalog/table_list.h"

namespace sherwood {

// All that an elastic cluster has decided. It is kept in etcd, where it
// changes by compare-and-swap, and servers also pass it to each other.
struct ClusterState {
  struct Server {
    bool operator==(const Server&) const = default;
    bool has_disk() const { return id != life; }
    // Whether, once it is down, it may come back with its copies.
    bool may_return() const { return has_disk() && !abandoned; }
    bool is_staying() const { return up && !draining; }

    // Identifies its data directory. Without one, it is the same as `life`.
    uint64_t id = 0;
    uint64_t life = 0;  // Identifies its process.
    std::string address;
    // A server that is down stays listed for as long as it has copies.
    bool up = true;
    bool draining = false;
    uint64_t joined = 0;     // The epoch at which this process joined.
    std::string zone;        // If empty, it shares a zone with no other server.
    bool abandoned = false;  // It is down, and no slot is to wait for it.
  };

  // One server's copy of a slot.
  struct Copy {
    bool operator==(const Copy&) const = default;

    uint64_t server = 0;  // 0 for no copy.
    uint64_t since = 0;   // The epoch at which it was given the slot.
  };

  // Where one slot's copies are.
  struct Placement {
    bool operator==(const Placement&) const = default;
    // Returns null unless the server has one of `copies`.
    const Copy* Of(uint64_t server) const;
    bool IsOn(uint64_t server) const {
      return Of(server) != nullptr || learner.server == server;
    }
    // Begins a new term, in which `copies[primary]` is first.
    void BeginTerm(uint64_t epoch, size_t primary = 0);
    // Calls off a move.
    void DropLearner();

    // Each copy has every acknowledged write. The first is the *primary*, and
    // the rest are its *secondaries*. It is empty only for a slot with no rows
    // to keep.
    std::vector<Copy> copies;
    uint64_t term = 0;  // The epoch at which the primary became that.
    Copy learner;       // A copy that is being filled, to join them.
    // The server whose copy is to go, once any learner has joined.
    uint64_t leaving = 0;
    // All the copies have restarted, so any of them may have lost the last
    // writes. The slot stays closed until its primary has found the longest.
    bool electing = false;
  };

  // Counts of slots.
  struct Health {
    uint32_t lost = 0;
    uint32_t exposed = 0;  // With some copies, but fewer than `replicas`.
    uint32_t moving = 0;
    uint32_t crowded = 0;  // With copies that could be in more zones.
  };

  bool operator==(const ClusterState&) const = default;

  std::vector<std::byte> Encode() const;
  static absl::StatusOr<ClusterState> Decode(Bytes bytes);

  const Server* Find(uint64_t id) const;  // Or null.
  bool IsUp(uint64_t id) const;
  // Whether the copy's server is up, and has not restarted, which may lose the
  // last writes.
  bool Trusts(const Copy& copy) const;
  bool TrustsAll(const Placement& slot) const;
  // Whether no copy that is up is known to have every acknowledged write.
  bool IsLost(const Placement& slot) const;
  // Counts a server's copies, including those that it is learning.
  size_t CopiesOn(uint64_t server) const;
  // Whether one of its slots is being copied to another server.
  bool IsMovingFrom(uint64_t server) const;

  Health health() const;
  // Whether each slot has as many copies as there are servers to keep them.
  bool IsRedundant() const;

  // The servers that clients talk to: those that are up, and not drained.
  std::vector<const Server*> Shards() const;
  // Returns the map that clients route by. A lost slot goes to shard 0, which
  // says what has become of it.
  SlotMap Map() const;

  // Whether the table waits for a restore to load the slot.
  bool AwaitsLoad(const TableList::Entry& table, uint32_t slot) const;

  // Completes an edited copy of `before`, whose `epoch` is already the next. It
  // advances `map_epoch` if clients must route anew, and forgets finished
  // restores.
  void FinishEdit(const ClusterState& before);

  uint64_t id = 0;  // Random, so that another cluster of this name differs.
  uint64_t epoch = 0;
  uint64_t map_epoch = 0;  // When clients last had to route anew.
  uint32_t replicas = 0;
  std::vector<Server> servers;
  std::vector<Placement> slots;
  // The memory that the fullest server had for each of its copies, when every
  // slot last had them all. It is 0 if that is not known.
  uint64_t slot_memory = 0;
  uint64_t slot_spill = 0;  // The same, for the rows of tables that spill.
  TableList tables;         // The entries have no rows.
  // The slots that are done, for each table and restore that is under way.
  std::map<std::pair<uint64_t, uint64_t>, std::vector<bool>> loaded;
};

using SharedState = std::shared_ptr<const ClusterState>;

// One server's access to the cluster's state. Thread-safe.
class StateKeeper {
 public:
  using Edit = absl::FunctionRef<absl::Status(ClusterState&)>;

  // The latest state that this server has heard of.
  virtual SharedState state() const = 0;

  // Edits the latest state, whose epoch is already the next, and repeats that
  // until the compare-and-swap succeeds. This server then acts on the result.
  // After UNAVAILABLE, the change may or may not have been made.
  virtual absl::Status Change(Edit edit) = 0;

 protected:
  ~StateKeeper() = default;
};

}  // namespace sherwood
