#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/flag.h"
#include "batch/batch.h"
#include "core/table_record.h"
#include "storage/cold/cold_index.h"
#include "storage/cold/cold_table.h"
#include "storage/table/change_tracker.h"
#include "storage/table/row_format.h"
#include "storage/table/row_map.h"
#include "storage/table/table_clock.h"
#include "storage/table/table_counters.h"

namespace sherwood {

struct TableUsage {
  TableUsage& operator+=(const TableUsage& other) {
    rows += other.rows;
    waiting_keys += other.waiting_keys;
    bytes += other.bytes;
    waiting_bytes += other.waiting_bytes;
    cold_rows += other.cold_rows;
    index_bytes += other.index_bytes;
    return *this;
  }

  uint64_t rows = 0;
  uint64_t waiting_keys = 0;
  uint64_t bytes = 0;
  uint64_t waiting_bytes = 0;  // A part of `bytes`.
  uint64_t cold_rows = 0;      // A part of `rows`.
  uint64_t index_bytes = 0;    // The part of `bytes` for cold rows.
};

// Rows, in the order of a scan.
struct RowPage {
  std::vector<Key> keys;
  std::vector<float> rows;
  std::vector<uint32_t> counts;
  // The ages and states are filled only if the caller has engaged them.
  std::optional<std::vector<float>> ages;  // In seconds.
  std::optional<std::vector<float>> states;
};

// Returns the size of a row: its metadata, weights and optimizer state.
inline size_t RowBytes(const TableConfig& config) {
  return RowFormat(config).bytes();
}

// How many keys a table has, by key state.
using Sizes = std::array<uint64_t, 2>;
// How many it has by key state, and then by slot.
using KeyCounts = std::array<std::vector<uint64_t>, 2>;

// The account for keys in this state of the table of this name, and of any that
// takes its place.
std::shared_ptr<RowMemory::Account> AccountOf(RowMemory& memory,
                                              const std::string& table,
                                              KeyState key_state);

// The least memory that a table's keys in one state take, with these counts. A
// server that has held them has given them at least as much.
size_t LeastBytes(RowMemory& memory, const TableRecord& record,
                  KeyState key_state, std::span<const uint64_t> counts);

// One table on one server. Its rows are reached only through a Slot or a Cell,
// which take the slot's lock.
class StoredTable {
 public:
  // The record's settings are complete. `memory` outlives the table.
  StoredTable(const TableRecord& record, uint32_t slots, RowMemory& memory);

  // What an empty table takes for each slot, at most.
  static size_t BytesPerSlot() { return sizeof(Share) + sizeof(PackedRows); }

  uint64_t id() const { return id_; }
  const RowFormat& format() const { return format_; }
  uint32_t dim() const { return format_.dim(); }
  size_t row_bytes() const { return format_.bytes(); }
  RowMemory::Account& account(KeyState key_state) const {
    return *accounts_[key_state];
  }
  const RowMemory& memory() const { return account(kRows).memory(); }

  // Takes its accounts along to the table's new name.
  void Rename(RowMemory& memory, const std::string& name) const;

  // How many 4-byte words go with each key of a write.
  uint32_t WordsFor(WriteKind kind) const;

  // The seed that places keys in the maps. A snapshot's index of cold rows is
  // valid only with the same seed, so a recovery sets it, while the table has
  // no keys.
  uint64_t hash_seed() const { return hash_seed_; }
  void SetHashSeed(uint64_t seed);

  ColdTable& cold() { return cold_; }
  const ColdTable& cold() const { return cold_; }
  TableClock& clock() { return clock_; }
  TableCounters& counters() { return counters_; }
  // The sizes count cold rows too.
  std::atomic<uint64_t>& size(KeyState key_state) { return sizes_[key_state]; }
  Sizes sizes() const { return {sizes_[kRows], sizes_[kWaiting]}; }

  // Whether anything but a restore may have changed the rows since the flag was
  // last taken. A process does not know what its predecessor did, so the flag
  // starts set.
  Flag& changed() { return changed_; }
  void NoteChange() {
    changed_.Set();
    ++counters_.changes;
  }
  // Set when the table may have passed its share of `max_rows` by growing, or
  // by an alteration. Rows that were only loaded or moved here do not count.
  Flag& may_be_over() { return may_be_over_; }

  // Set once a follower has asked for the table's changes.
  Flag& followed() { return followed_; }

  // A clock hand: the place where eviction's next sample starts.
  struct Hand {
    Mutex mutex;  // Taken before a slot's.
    size_t slot_index ABSL_GUARDED_BY(mutex) = 0;
    uint64_t hash ABSL_GUARDED_BY(mutex) = 0;
    uint32_t cold_phase ABSL_GUARDED_BY(mutex) = 0;
  };
  Hand& hand(KeyState key_state) { return hands_[key_state]; }

 private:
  friend class BatchReader;
  friend class BatchWriter;
  friend class Cell;
  friend class ColdCell;
  friend class Slot;
  friend class Tiers;

  struct ColdShare {
    explicit ColdShare(RowMemory::Account& account) : index(account) {}

    ColdIndex index;
    uint64_t digest = 0;  // The sum of the cold rows' digests.
  };

  // What the table has in one slot.
  struct Share {
    size_t cold_rows() const {
      return cold != nullptr ? cold->index.size() : 0;
    }
    size_t key_count() const {
      return maps[kRows].size() + cold_rows() + maps[kWaiting].size();
    }
    TableUsage Usage() const;

    // The tracker lies beside the rows' map, since a push reads both.
    ChangeTracker changes;
    std::unique_ptr<ColdShare> cold;  // Null until it has had a cold row.
    MapsByState maps;
  };

  void MakeShares(size_t slots, uint64_t hash_seed);

  const uint64_t id_;
  const RowFormat format_;
  const std::array<std::shared_ptr<RowMemory::Account>, 2> accounts_;
  const std::array<RowLayout, 2> layouts_;
  uint64_t hash_seed_ = 0;
  std::vector<Share> shares_;
  Flag followed_;
  // Calls write these, so they share no cache line with what calls read.
  alignas(64) TableCounters counters_;
  std::array<std::atomic<uint64_t>, 2> sizes_ = {};
  TableClock clock_;
  Flag changed_{true};
  Flag may_be_over_{false};
  std::array<Hand, 2> hands_;
  ColdTable cold_;
};

}  // namespace sherwood
