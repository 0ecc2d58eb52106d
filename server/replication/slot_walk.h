// Reading all of one slot, to copy or compare it.

#pragma once

#include <vector>

#include "server/engine/engine.h"
#include "server/replication/batch.h"

namespace sherwood {

// Reads a slot's rows in chunks, while writes go on. Each chunk has its place
// in the stream of mutations, and overwrites what those before it made of rows
// that the learner lacked. So no moment needs to be captured.
class SlotWalk {
 public:
  // Tables that are made later come whole in the stream.
  explicit SlotWalk(std::span<const Catalog::Table> tables);

  bool done() const { return tables_.empty(); }

  // Appends the next chunk, unless it is empty, as a log record. Returns its
  // place.
  absl::StatusOr<uint64_t> Read(Shard& shard, uint32_t slot, Encoder& out);

 private:
  std::vector<uint64_t> tables_;  // They are read from the back.
  // A waiting key can become a row, and must not pass the walk as it does.
  KeyState key_state_ = kWaiting;
  uint64_t hash_ = 0;
};

// Returns a slot's digest, and the position that it was taken at. Writes to the
// slot wait meanwhile.
std::pair<SlotDigest, uint64_t> DigestOf(Shard& shard, uint32_t slot);

}  // namespace sherwood
