#pragma once

#include <optional>
#include <span>
#include <vector>

#include "server/slots/shard.h"
#include "server/spill/live_rows.h"

namespace sherwood {

// Removes one table's rows, or its waiting keys, a map at a time. It chooses
// under a slot's shared lock, and erases, as an ordinary mutation, under the
// exclusive one. The caller holds neither. For one thread, and one job.
//
// Rows lie in order of hash, so any map is a fair sample of its table. The
// worst twelfth of a map is then, near enough, among the worst twelfth of all,
// and no list or heap needs to be kept in order.
class Evictor {
 public:
  // A key *breaks* a rule if it has gone unwritten for longer, or has occurred
  // less often. 0 is no bound.
  struct Rule {
    uint32_t max_age_seconds = 0;
    uint32_t min_count = 0;
    bool only_counts = false;  // Such keys are counted, and not removed.
  };

  struct Swept {
    size_t removed = 0;
    std::optional<uint64_t> next_hash;
  };

  Evictor(Shard& shard, const TableList::Entry& table, KeyState key_state,
          Cause cause);

  // How far expiry has got through the table's files.
  struct FileCursor {
    uint32_t position = 0;
    // These are for the file at hand.
    uint64_t known_oldest = 0;
    uint64_t kept_oldest = 0;
    size_t kept_rows = 0;
    bool has_missed = false;  // An expired row may still be there.
  };

  // Applies the rule to the keys of one step from this hash on. For expiry,
  // which comes round all the time, it leaves cold rows out.
  absl::StatusOr<Swept> Sweep(uint32_t slot, uint64_t hash, Rule rule);
  // Applies the rule to some cold rows, from files that may have expired rows.
  // Returns how many went, or nothing at the end.
  std::optional<size_t> SweepFiles(FileCursor& cursor, Rule rule);

  // The methods below choose by the table's policy.

  // Brings the keys within this server's share of `max_rows`, or `most`
  // keys closer.
  void KeepToMaxRows(size_t most);
  bool IsOverMaxRows() const;

  // Removes hot and cold rows, until the server has only `rows` or `most` have
  // gone. Returns how many did.
  size_t EvictDownTo(size_t rows, size_t most);
  // Leaves the slot at most `keep` keys, not counting those that are `spared`.
  void TrimSlot(uint32_t slot, size_t keep, std::span<const Key> spared = {});

  // Makes room for these keys in those of their maps that have none.
  void TrimCrowded(uint32_t slot, std::span<const Key> keys);

 private:
  struct Candidate {
    uint64_t rank;
    Key key;
  };

  size_t ShareOfMaxRows() const;
  uint64_t RankOf(Key key, const RowMetadata& metadata) const;
  HashRange Gather(uint32_t slot, uint64_t hash);
  double GatherAround(size_t& slot_index, uint64_t& hash, size_t enough);
  void GatherHot(size_t& slot_index, uint64_t& hash, size_t count);
  size_t EvictFromBothTiers(size_t count);
  size_t EvictWorst(size_t count);
  bool Breaks(Rule rule, const RowMetadata& metadata) const;
  absl::StatusOr<size_t> EvictBy(Rule rule, uint32_t slot,
                                 std::span<const Key> keys);
  Cell CellIn(uint32_t slot) const {
    return shard_.cell(slot, table_, key_state_);
  }

  Shard& shard_;
  StoredTable& table_;
  const Retention& retention_;
  const KeyState key_state_;
  const Cause cause_;
  const uint64_t now_;
  const uint64_t half_life_;
  std::vector<Cell::KeyMetadata> entries_;
  std::vector<Candidate> candidates_;
  ColdReads reads_;  // The cold rows among the candidates.
};

}  // namespace sherwood
