#pragma once

#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "storage/optimizer/optimizer.h"
#include "storage/table/row_finder.h"
#include "storage/table/stored_table.h"

namespace sherwood {

// All that decides what a write does to a table, besides its keys and values.
struct Terms {
  Optimizer optimizer;
  Retention retention;
  TableTime time;
  uint64_t noise = 0;       // Seeds rounding, and admission by chance.
  uint64_t lead_ticks = 0;  // How far the write is ahead of the table's `time`.
  StepFrom step_from = StepFrom::kWeights;  // For rows that exist.
  // New keys may take the memory up to this, or places that are spare. At 0,
  // they are all turned away. It is one server's affair, and is not logged.
  size_t ceiling = SIZE_MAX;
  bool makes_room = false;  // It is an erase for new keys. Nor is this logged.
};

// One table's part of a write, in one slot.
struct TableWrite {
  StoredTable* table;
  const Terms* terms;
  std::span<const Key> keys;  // Distinct, and all in the slot.
  const float* values;        // table->WordsFor(kind) for each key.
  const uint32_t* counts;     // Null if all are 1.
};

// Carries those out. The caller holds the slot's lock, exclusively.
class TableWriter {
 public:
  struct Result {
    uint64_t admitted = 0;
    uint64_t deferred = 0;
    uint64_t overflowed = 0;  // The step would have made the row not finite.
    // The indices of keys that there was no memory for, which it left alone.
    std::vector<uint32_t> turned_away;
  };

  // No table may have two of the parts. `note` hears of each batch of a part.
  static void Apply(
      WriteKind kind, uint32_t slot, std::span<const TableWrite> parts,
      absl::FunctionRef<void(const TableWrite&, const Result&)> note);

  // How many keys the write would add to each tier. A shared lock will do.
  static std::array<size_t, 2> CountNew(WriteKind kind, uint32_t slot,
                                        const TableWrite& write);

 private:
  TableWriter(uint32_t slot, const TableWrite& write);

  // `rows` are those of the keys from `first` on, in the tier.
  void Write(WriteKind kind, Tier tier, size_t first, FoundRows rows);
  void PushNew(size_t index);
  void Step(size_t first, FoundRows rows, StepFrom from);
  void Overwrite(WriteKind kind, Tier tier, size_t index, std::byte* row);
  template <typename WriteNew>
  void ForAbsent(Tier tier, size_t first, FoundRows rows, WriteNew write_new);
  std::byte* Add(Tier tier, size_t index);
  std::optional<Tier> TierOfNew(size_t index, std::byte* waiting) const;
  void Touch(std::byte* row, uint32_t occurrences) const;
  uint32_t Occurrences(size_t index) const {
    return write_.counts != nullptr ? write_.counts[index] : 1;
  }

  const TableWrite& write_;
  const Terms& terms_;
  const RowFormat& format_;
  Tiers& maps_;
  ChangeTracker& changes_;
  const uint64_t now_;
  const uint64_t half_life_;  // In ticks.
  // One push's event time may be wrong, so it halves a count at most once.
  const uint64_t decayed_to_;
  const uint64_t noise_;
  std::array<int64_t, 2> growth_ = {};  // By tier.
  Result result_;
};

}  // namespace sherwood
