#pragma once

#include <cstdint>
#include <span>

#include "core/clock.h"
#include "core/merged_write.h"
#include "core/slot_map.h"
#include "sherwood/table_config.h"
#include "storage/table/table_writer.h"

namespace sherwood {

// Names one piece of a write, and every retry of it. A writer has one piece in
// flight at a time, so a client uses several.
struct WriteId {
  uint64_t writer = 0;  // 0: the write is never retried, and is not remembered.
  // When the piece was first sent, in microseconds of the servers' clock. It
  // grows with each of the writer's pieces.
  uint64_t sequence = 0;
  // A group is a writer whose pieces are told apart by this, from 1.
  uint64_t step = 0;
};

// Keys that a mutation left as they were.
struct Skipped {
  uint64_t overflowed = 0;  // The step would have made the row not finite.
  // For each key of each part, whether there was no memory for it. Empty if
  // there was for all.
  std::vector<bool> turned_away;
};

// Every change to rows is one of these, applied to one slot. It holds all that
// decides the outcome, time and hyperparameters included, so the same mutations
// in the same order give the same rows anywhere, but for keys that a server
// has no memory for.
struct Mutation {
  WriteKind kind;
  WriteId id;
  Now time;
  std::span<const TableWrite> parts;
};

// Hears of each mutation that a slot has applied, in order, under the slot's
// lock.
class Journal {
 public:
  virtual void Append(uint32_t slot, Mark mark, const Mutation& mutation,
                      const Skipped& skipped) = 0;

  // For between one slot and the next, with no lock held. It may wait for a
  // disk.
  virtual void Spill() = 0;

 protected:
  ~Journal() = default;
};

}  // namespace sherwood
