#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/clock.h"
#include "storage/table/row.h"
#include "storage/table/row_map.h"

namespace sherwood {

// One table's maps in one slot, by key state.
using MapsByState = std::array<RowMap, 2>;

// Takes rows that a capture needs, just before they change. It is called under
// the lock of any slot.
class RowSink {
 public:
  virtual void Preserve(uint32_t tag, KeyState key_state, Key key,
                        std::span<const std::byte> row) = 0;
  // A snapshot also takes a page of a slot's ColdIndex.
  virtual void PreserveIndex(uint32_t /*tag*/, uint32_t /*slot*/,
                             std::span<const uint64_t> /*entries*/) {}

 protected:
  ~RowSink() = default;
};

// The reading of one table in one slot as it was at one moment, while writes go
// on. A reader walks the rows in order of hash, and a writer hands a row that
// the reader has yet to reach to the sink. So each comes out exactly once.
struct Capture {
  bool whole() const { return after == 0; }
  bool Wants(RowMetadata metadata) const {
    const uint16_t generation = metadata.generation;
    return after < generation && generation <= through;
  }

  RowSink* sink;
  uint32_t tag;
  // A snapshot takes the rows that are in memory, and the index of the others.
  // Any other capture takes rows wherever they are.
  bool is_snapshot = false;
  // The slot was emptied of rows that the capture had yet to read.
  bool is_broken = false;
  // The capture takes the generations after `after`, up to `through`.
  uint16_t after = 0;
  uint16_t through = 0;
  // The reader's cursors, by key state. Each is empty once all has been read.
  std::array<std::optional<uint64_t>, 2> next_hash = {0, 0};
  std::optional<uint32_t> next_tag = 0;  // A snapshot's index cursor.
  // No row that was spilled before this has changed since `after`.
  SteadyClock::time_point since = SteadyClock::time_point::min();
  // The keys erased since generation `after`. Some may be back.
  std::vector<Key> erased;
};

// What a capture is for, by the ids of checkpoints. A snapshot has none.
struct SaveIds {
  uint64_t save = 0;
  uint64_t base = 0;  // Only changes since this save are captured.
  // The saves that increments may yet build on. Changes since others are
  // forgotten.
  std::vector<uint64_t> kept;
};

// What has changed in one table in one slot. A write stamps its rows with the
// current *generation*, and each capture begins a new one. The caller holds the
// slot's lock, exclusively.
class ChangeTracker {
 public:
  void BeforeChange(const MapsByState& maps, KeyState key_state, Key key,
                    Row row) const {
    if (!captures_.empty())
      Preserve(maps[key_state], key_state, key, row, kForAll);
    Stamp(row);
  }
  void Stamp(Row row) const { row.metadata().generation = generation_; }
  // `keys_left` counts the cell's rows and waiting keys.
  void NoteErased(Key key, size_t keys_left);

  // Moving a row to or from the disk matters only to a snapshot, which holds a
  // cold row through its index entry alone.
  void BeforeSpill(const RowMap& map, Key key, Row row) const {
    Preserve(map, kRows, key, row, kForSnapshots);
  }
  void NotePromoted(const RowMap& map, Key key, Row row) const;
  void BeforeColdErase(const RowMap& map, Key key, Row row) const {
    Preserve(map, kRows, key, row, kForSaves);
  }
  // Fails the saves under way, because cold rows are going without being read.
  void BreakSaves();

  // Rows on a disk cannot be renumbered, so they have a *wide* generation,
  // which never starts again. Narrowing one keeps its place among the
  // generations that captures begin or end at.
  uint32_t Widen(uint16_t generation) const {
    return generation < renumbered_.size() ? renumbered_[generation]
                                           : generation + offset_;
  }
  uint16_t Narrow(uint32_t generation) const;

  // An increment is whole if its base is unknown here, or has been forgotten.
  // `capture` must stay in place until End.
  void Begin(const MapsByState& maps, const SaveIds& ids, Capture& capture);
  void End(Capture& capture) { std::erase(captures_, &capture); }

  // Another server may save the slot next, so the next save here is whole.
  void Forget() {
    saves_ = std::vector<Save>();
    erased_ = std::vector<Key>();
  }

 private:
  struct Save {
    uint64_t id;
    uint32_t erased_before;  // How many of `erased_` had gone by then.
    uint16_t through;        // Its last generation.
    SteadyClock::time_point begun;
  };
  enum Audience : uint8_t { kForAll, kForSaves, kForSnapshots };

  void DropUnneededErasures();
  void Preserve(const RowMap& map, KeyState key_state, Key key, Row row,
                Audience audience) const;
  void Renumber(const MapsByState& maps);

  uint16_t generation_ = 1;
  uint32_t offset_ = 0;
  std::vector<Save> saves_;  // Oldest first.
  std::vector<Key> erased_;  // Since the oldest save, in order.
  std::vector<Capture*> captures_;
  // What the lowest generations stood for when they were last renumbered.
  std::vector<uint32_t> renumbered_;
};

}  // namespace sherwood
