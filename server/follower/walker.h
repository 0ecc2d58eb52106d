#pragma once

#include <optional>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "proto/rope.h"
#include "server/follower/mirror.h"

namespace sherwood {

// Reads from one server all the rows of the cells that a mirror lacks. The rows
// that the mirror has are served meanwhile, and those that the server no longer
// has are erased at the end of each cell.
class Walker {
 public:
  explicit Walker(Mirror& mirror) : mirror_(mirror) {}

  // Returns the next request for these slots, or null if they lack nothing.
  const v1::WalkRequest* Plan(std::span<const uint32_t> slots);
  // Takes the reply to that request.
  absl::Status Receive(const Rope& message);

  // Hears of rows that have come as changes, which the walk may have passed.
  void NoteWritten(uint64_t table_id, uint32_t slot, std::span<const Key> keys,
                   bool all_fit);
  // If the cell is half read, it is read again from its start.
  void Restart(uint64_t table_id, uint32_t slot);
  void Restart() { partial_.reset(); }

 private:
  // A cell that takes more than one reply.
  struct Partial {
    uint64_t table_id;
    uint32_t slot;
    std::vector<Key> held;            // The mirror's keys when it began.
    absl::flat_hash_set<Key> unseen;  // Those of them that are yet to come.
    bool all_fit = true;
    Key last_key = 0;
    uint64_t process = 0;
  };

  bool PlanFor(const Mirror::Table& table, std::span<const uint32_t> slots);
  Partial Begin(const Mirror::Table& table, uint32_t slot) const;

  Mirror& mirror_;
  v1::WalkRequest request_;
  std::optional<Partial> partial_;
};

}  // namespace sherwood
