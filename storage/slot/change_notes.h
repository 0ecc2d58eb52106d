#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "base/clock.h"
#include "storage/slot/mutation.h"

namespace sherwood {

// The keys that one slot's writes have touched, kept until its followers have
// them. A slot keeps these *notes* only while it has followers. They are
// bounded, so a write never waits: the oldest are dropped, and a follower that
// needed them has a gap.
class ChangeNotes {
 public:
  struct Note {
    uint64_t table_id;
    Key key;
  };

  // One follower's request for the notes from `offset` on.
  struct Wanted {
    uint64_t follower;
    uint64_t offset;
    SteadyClock::time_point now;
    size_t most_kept;  // The bound, rounded down to a power of two.
    // `take` gets runs of notes, and returns how many it took. The rest wait.
    absl::FunctionRef<size_t(std::span<const Note>)> take;
  };

  struct Taken {
    uint64_t next_offset = 0;
    bool has_gap = false;  // The offset is not among these notes.
    bool has_more = false;
    bool is_pressed = false;  // The follower's notes took half the bound.
  };

  ChangeNotes();

  // Only tables that are followed are noted.
  void Add(std::span<const TableWrite> tables, const SlotBatch& batch);
  Taken Take(const Wanted& wanted);

  // A follower is forgotten once it has missed some notes, as a dead one soon
  // does.
  bool has_followers() const { return !followers_.empty(); }

 private:
  struct Progress {
    uint64_t confirmed;  // The follower has the notes before this.
    uint64_t sent;       // It has these too, unless a reply was lost.
    SteadyClock::time_point asked_at;
  };

  size_t PlaceOf(uint64_t offset) const { return offset & (ring_.size() - 1); }
  // Makes the ring the right size for `count` notes, within the bound.
  void Fit(size_t count);

  // Offsets start at random, so that one from other notes is not among these.
  uint64_t first_;
  uint64_t end_;
  std::vector<Note> ring_;  // Its size is a power of two.
  size_t most_kept_ = 1;
  absl::flat_hash_map<uint64_t, Progress> followers_;
};

}  // namespace sherwood
