#pragma once

#include <cstdint>
#include <span>

#include "base/clock.h"
#include "core/slot_map.h"
#include "storage/file/file_system.h"
#include "storage/table/batch_writer.h"

namespace sherwood {

// Names one piece of a write, and every retry of it. A writer has one piece in
// flight at a time, so a client uses several.
struct WriteId {
  uint64_t writer = 0;  // With 0, the write is never retried or remembered.
  // When the piece was first sent, in microseconds of the servers' clock. It
  // grows with each of the writer's pieces.
  uint64_t sequence = 0;
  // A group is a writer whose pieces are told apart by this, from 1.
  uint64_t step = 0;
};

// What all the slots of one write have in common.
struct WriteHead {
  WriteKind kind = WriteKind::kPush;
  WriteId id;
  std::span<const TableWrite> tables;
};

// Every change to rows is one of these, applied to one slot. It holds all that
// decides the outcome, time and hyperparameters included, so the same mutations
// in the same order give the same rows anywhere, except for keys that a server
// has no memory for.
struct Mutation {
  WriteHead head;
  SlotBatch batch;
};

// A mutation of one table, which nobody will retry.
class LoneMutation {
 public:
  LoneMutation(WriteKind kind, const TableWrite& table, uint32_t slot,
               std::span<const Key> keys, std::span<const float> values = {})
      : table_(table),
        indices_(keys.size()),
        mutation_{{kind, {}, {&table_, 1}},
                  {slot, keys, indices_.data(), values}} {}
  LoneMutation(const LoneMutation&) = delete;

  const Mutation& get() const { return mutation_; }

 private:
  const TableWrite table_;
  const std::vector<TableIndex> indices_;
  const Mutation mutation_;
};

// Takes the record of each mutation that a slot has applied, in order, under
// the slot's lock.
class Journal {
 public:
  // Returns whether the slot's mutations need records at all.
  virtual bool Wants(uint32_t slot) = 0;
  virtual void Append(uint32_t slot, uint64_t position, Bytes record) = 0;

  // Writers call this periodically, with no lock held. It may wait for a disk.
  virtual void FlushIfFull() = 0;

 protected:
  ~Journal() = default;
};

}  // namespace sherwood
