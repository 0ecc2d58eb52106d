#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "server/slots/shard.h"

namespace sherwood {

inline absl::Status NothingToSpill() {
  return absl::ResourceExhaustedError(
      "memory is full, and has no more rows that could be spilled: raise "
      "--memory-limit");
}

// Moves the coldest rows to the disk, a few MiB in each round. For one thread.
//
// A clock hand goes round the slots. A slot is a fair sample of all tables, so
// the coldest eighth of what the hand passes is, near enough, among the coldest
// of the server. Rows are copied out, written with no lock held, and only then
// taken from their maps. So a failing disk loses nothing.
class SpillRounds {
 public:
  explicit SpillRounds(Shard& shard) : shard_(shard) {}

  // Runs one round. It fails with NothingToSpill if these tables have no hot
  // rows. Any trouble with the disk is UNAVAILABLE.
  absl::Status Run(std::span<const Catalog::Table> tables,
                   const std::stop_token& stop);

 private:
  struct Candidate {
    uint32_t coldness;
    uint16_t table;
    uint16_t slot;
    Key key;
  };
  struct Totals {
    size_t rows = 0;
    size_t bytes = 0;
  };

  Recency& recency();
  // Leaves the victims in `candidates_`, and returns the slots that the hand
  // has left.
  std::vector<uint32_t> Choose(std::span<const Catalog::Table> tables,
                               Totals hot);
  size_t Survey(std::span<const Catalog::Table> tables, uint32_t slot,
                uint64_t first, uint64_t last);
  absl::Status Spill(StoredTable& table, std::span<const Candidate> victims,
                     const std::stop_token& stop);
  absl::Status AwaitDiskRoom(uint64_t bytes, const std::stop_token& stop);

  Shard& shard_;
  std::unique_ptr<Recency> recency_;
  std::optional<RowMemory::Claim> recency_claim_;
  size_t bytes_since_tick_ = 0;
  // The position of the hand.
  size_t slot_index_ = 0;
  uint64_t hash_ = 0;
  std::vector<Candidate> candidates_;
};

}  // namespace sherwood
