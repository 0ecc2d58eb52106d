#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "batch/batch.h"
#include "server/engine/crew.h"
#include "server/eviction/room_maker.h"
#include "server/slots/shard.h"

namespace sherwood {

// One of a write's tables.
struct WritePart {
  Catalog::Table table;
  std::optional<float> learning_rate;
  EventTime event_time;
  // A restore's write does not count as a change to the table.
  bool is_restoring = false;
};

struct SlotFailure {
  uint32_t slot;
  absl::Status status;
};

// The outcome of a write in each of its slots.
struct Written {
  absl::Status FirstFailure() const {
    return failures.empty() ? absl::OkStatus() : failures[0].status;
  }

  uint64_t map_epoch = 0;  // It was read before the write began.
  std::vector<SlotMark> applied;
  std::vector<SlotFailure> failures;
  uint64_t overflowed = 0;
  // For each table, the keys that there was no memory for. It is empty if there
  // was for all.
  std::vector<std::vector<Key>> turned_away;
};

// Distributes pulls and writes over a shard's slots, and makes room for new
// keys. It knows nothing of how requests travel. Thread-safe.
class Engine {
 public:
  // The arrays are in the order of the routed keys.
  struct PullOutput {
    std::span<float> rows;
    bool* found = nullptr;  // Null if it is not wanted.
  };

  // One large request may use as many of the `cores` as are idle.
  explicit Engine(Shard& shard, unsigned cores = 1)
      : shard_(shard), crew_(cores) {}

  // The rows of a slot that fails are zeros.
  std::vector<SlotFailure> Pull(std::span<const Catalog::Table> tables,
                                const RoutedKeys& routed, bool training,
                                std::span<const SlotMark> seen,
                                PullOutput output);

  // Refuses values that are not finite, and bad rates and times.
  absl::Status Check(WriteKind kind, std::span<const WritePart> parts,
                     const Batch& batch) const;

  // The write must have been checked. The slots in `also`, which is in order,
  // record it even if it has no keys for them.
  Written Write(WriteKind kind, WriteId id, std::span<const WritePart> parts,
                const Batch& batch, std::span<const SlotMark> seen = {},
                std::span<const uint32_t> also = {});

  enum Call : uint8_t { kPull, kWrite, kStep };
  // Whether a call with these keys might wait for the disk. It costs
  // nothing unless they have cold rows.
  bool MayWaitForDisk(Call call, std::span<const Catalog::Table> tables,
                      const RoutedKeys& routed);

  // Whether tables evict for memory, or turn new keys away.
  bool IsMemoryFull() const {
    return shard_.memory().is_short() || spiller_.crowds_out_others();
  }

  Shard& shard() const { return shard_; }
  Spiller& spiller() { return spiller_; }
  Compactor& compactor() { return compactor_; }
  RoomMaker& room_maker() { return room_maker_; }

 private:
  void Promote(const Slot::Read& read, absl::Status& has_room);
  TableWrite Bind(WriteKind kind, const WritePart& part, bool has_keys,
                  uint64_t now_us, uint64_t noise) const;
  void ApplyWindows(WriteKind kind, WriteId id, Now now,
                    std::span<const WritePart> parts,
                    std::vector<TableWrite> tables,
                    absl::FunctionRef<std::span<Slot::Write>()> next_window);
  void FinishWrite(WriteKind kind, const Catalog::Entry& table,
                   size_t key_count, Sizes before);

  Shard& shard_;
  Compactor compactor_{shard_};
  Spiller spiller_{shard_};
  RoomMaker room_maker_{shard_, compactor_, spiller_};
  std::atomic<uint64_t> writes_ = 0;
  Mutex large_reads_;  // It is taken before any other.
  Crew crew_;
};

// Returns how much memory a load into the table may take.
size_t LoadCeiling(const StoredTable& table);

}  // namespace sherwood
