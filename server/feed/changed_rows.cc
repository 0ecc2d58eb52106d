#include "server/feed/changed_rows.h"

#include <algorithm>
#include <functional>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "batch/key_plan.h"

namespace sherwood {
namespace {

// Sorts notes out by table, until their rows could fill a reply.
class NoteSorter {
 public:
  explicit NoteSorter(const ChangedRows::Wanted& wanted)
      : left_bytes_(static_cast<ptrdiff_t>(wanted.most_bytes)) {
    for (const StoredTable* table : wanted.tables) {
      indices_[table->id()] = tables_.size();
      tables_.push_back({table->dim()});
    }
  }

  bool is_full() const { return left_bytes_ <= 0; }

  size_t Take(std::span<const ChangeNotes::Note> notes) {
    // Even a note that is passed over takes time, under its slot's lock.
    constexpr ptrdiff_t kBytesOfAKey = 16;
    size_t taken = 0;
    for (; taken < notes.size() && !is_full(); ++taken) {
      left_bytes_ -= kBytesOfAKey;
      const auto index = indices_.find(notes[taken].table_id);
      if (index == indices_.end()) continue;
      auto& [dim, keys] = tables_[index->second];
      keys.push_back(notes[taken].key);
      left_bytes_ -= dim * ptrdiff_t{sizeof(float)};
    }
    return taken;
  }

  std::shared_ptr<const RoutedKeys> DistinctKeys(uint32_t slots) const {
    std::vector<TableKeys> sources;
    sources.reserve(tables_.size());
    for (const auto& [dim, keys] : tables_) sources.push_back({keys, dim});
    return KeyPlan(sources, slots).routed();
  }

 private:
  struct Noted {
    uint32_t dim;
    std::vector<Key> keys;
  };

  ptrdiff_t left_bytes_;
  absl::flat_hash_map<uint64_t, size_t> indices_;
  std::vector<Noted> tables_;
};

absl::Status ReadChanged(Shard& shard, std::span<StoredTable* const> tables,
                         ChangedRows& changed) {
  const RoutedKeys& routed = *changed.keys;
  changed.found = PooledArray<bool>(routed.keys.size());
  changed.rows = PooledArray<float>(routed.value_count());
  BatchReader reader(tables, /*initial=*/false);
  for (uint32_t slot = 0; slot < routed.slots(); ++slot) {
    // Writers wait meanwhile, so a slot is read in short steps.
    constexpr size_t kKeysUnderALock = 1024;
    size_t key = routed.starts[slot].key, value = routed.starts[slot].value;
    for (const size_t end = routed.starts[slot + 1].key; key < end;) {
      const size_t count = std::min(end - key, kKeysUnderALock);
      Slot::Read read = {
          &shard.slot(slot),
          {},
          {slot, routed.keys.span().subspan(key, count), &routed.tables[key],
           changed.rows.span().subspan(value), &changed.found[key]}};
      ColdReads cold;
      RETURN_IF_ERROR(cold.Retry([&] {
        Slot::Pull(reader, cold, {&read, 1});
        return read.status;
      }));
      // Keys that have no row leave no hole.
      for (const size_t last = key + count; key < last; ++key) {
        const size_t dim = routed.widths[routed.tables[key]];
        if (changed.found[key] && changed.value_count < value)
          std::copy_n(&changed.rows[value], dim,
                      &changed.rows[changed.value_count]);
        changed.value_count += changed.found[key] ? dim : 0;
        value += dim;
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ChangedRows> ChangedRows::Read(Shard& shard,
                                              const Wanted& wanted) {
  for (StoredTable* table : wanted.tables) table->followed().Set();
  const size_t most_kept =
      wanted.notes_bytes / sizeof(ChangeNotes::Note) /
      std::max<size_t>(shard.assignment()->own_slots.size(), 1);
  const auto now = SteadyClock::now();
  ChangedRows changed;
  NoteSorter sorter(wanted);
  const auto take = std::bind_front(&NoteSorter::Take, &sorter);
  for (const auto& [slot, offset, mark, is_exact] : wanted.bookmarks) {
    if (sorter.is_full()) break;
    const auto taken = shard.slot(slot).TakeChanges(
        {wanted.follower, offset, now, most_kept, take});
    if (!taken.ok()) {
      changed.slots.emplace_back(taken.status());
      continue;
    }
    changed.is_pressed |= taken->is_pressed;
    changed.slots.emplace_back(
        OfSlot{.next = {slot, taken->next_offset, taken->end},
               .has_gap = taken->has_gap && !(is_exact && mark == taken->end),
               .has_more = taken->has_more});
  }
  changed.keys = sorter.DistinctKeys(shard.slot_count());
  RETURN_IF_ERROR(ReadChanged(shard, wanted.tables, changed));
  // The rows may be of later writes than the notes were.
  for (absl::StatusOr<OfSlot>& each : changed.slots) {
    if (each.ok() && !each->has_more)
      each->next.is_exact =
          shard.slot(each->next.slot).end() == each->next.mark;
  }
  return changed;
}

}  // namespace sherwood
