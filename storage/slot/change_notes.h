#pragma once

#include <cstdint>
#include <deque>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "storage/slot/mutation.h"

namespace sherwood {

// The keys that one slot's writes have touched, kept until its followers have
// them. A slot has these only while it has followers. They are bounded, so a
// write never waits: the oldest go, and a follower that needed them has a gap.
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
    size_t most_kept;
    // It gets each note, until it returns false to leave one for later.
    absl::FunctionRef<bool(const Note&)> take;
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

  // It has none once each has missed some notes, as a dead one soon does.
  bool has_followers() const { return !followers_.empty(); }

 private:
  struct Progress {
    uint64_t confirmed;  // It has the notes before this.
    uint64_t sent;       // It has these too, unless a reply was lost.
  };

  uint64_t end() const { return first_ + notes_.size(); }
  void DropBefore(uint64_t offset);

  // Offsets start at random, so that one from other notes is not among these.
  uint64_t first_;
  std::deque<Note> notes_;
  size_t most_kept_ = 0;
  absl::flat_hash_map<uint64_t, Progress> followers_;
};

}  // namespace sherwood
