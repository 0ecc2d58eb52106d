#pragma once

#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "server/follower/walker.h"

namespace sherwood {

// Asks one server for its changes and its list of tables, and applies them to
// a mirror. Where changes are missing, it leaves a cell for the walker.
class ChangeReader {
 public:
  struct Outcome {
    // How many of the request's first slots have had their turn.
    size_t done_slots;
    bool is_urgent;        // The follower should ask more often.
    absl::Status trouble;  // The first failure of a slot or a table.
  };

  ChangeReader(Mirror& mirror, Walker& walker)
      : mirror_(mirror), walker_(walker) {}

  // Returns a request for the first few slots.
  const v1::ChangesRequest& Plan(std::span<const uint32_t> slots);
  // Takes the reply to that request, which was made at `asked_at`.
  absl::StatusOr<Outcome> Receive(const Rope& message,
                                  SteadyClock::time_point asked_at);

  bool Lists(uint64_t table_id) const { return listed_.contains(table_id); }

 private:
  // The mirror may lose a table while the request is away.
  struct AskedTable {
    uint64_t id;
    uint32_t dim;
  };
  struct Arrays {
    Rope key_tables, keys, found, rows;
  };

  absl::Status TakeList(const v1::ChangesReply::List& list);
  absl::Status TakeAbsences(const v1::ChangesReply& reply);
  absl::Status TakeRows(const Arrays& arrays);
  void TakeBookmark(uint32_t slot, const v1::ChangesReply::Slot& news,
                    std::span<Mirror::Table* const> given);

  Mirror& mirror_;
  Walker& walker_;
  v1::ChangesRequest request_;
  std::vector<AskedTable> given_;  // The request's tables, less those absent.
  uint64_t list_digest_ = 0;
  absl::flat_hash_set<uint64_t> listed_;
};

}  // namespace sherwood
