#pragma once

#include <cstdint>
#include <span>

#include "core/merged_write.h"
#include "core/slot_map.h"
#include "sherwood/table_config.h"
#include "storage/table/stored_table.h"

namespace sherwood {

// Names one piece of a write, and every retry of it. A writer has one piece in
// flight at a time, so a client uses several.
struct WriteId {
  uint64_t writer = 0;  // 0: the write is never retried, and is not remembered.
  // When the piece was first sent, in microseconds of the servers' clock. It
  // grows with each of the writer's pieces.
  uint64_t sequence = 0;
};

// Every change to rows is one of these, applied to one slot. It holds all that
// decides the outcome, time and hyperparameters included, so the same mutations
// in the same order give the same rows anywhere.
struct Mutation {
  struct Part {
    StoredTable* table;
    const Optimizer* optimizer;
    std::span<const Key> keys;  // Distinct, and all in the slot.
    const float* values;        // table->WordsFor(kind) for each key.
    const uint32_t* counts;     // Null if all are 1.
  };

  WriteKind kind;
  WriteId id;
  uint64_t time_us;  // Since 1970.
  std::span<const Part> parts;
};

// Hears of each mutation that a slot applies, in order, under the slot's lock.
class Journal {
 public:
  virtual void Append(uint32_t slot, Mark mark, const Mutation& mutation) = 0;

 protected:
  ~Journal() = default;
};

}  // namespace sherwood
