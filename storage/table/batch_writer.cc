#include "storage/table/batch_writer.h"

#include <algorithm>

#include "core/settings.h"
#include "storage/optimizer/power.h"

namespace sherwood {
namespace {

KeyState Other(KeyState key_state) {
  return key_state == kRows ? kWaiting : kRows;
}

void Touch(const TableWrite& write, Row row, uint32_t occurrences) {
  RowMetadata& metadata = row.metadata();
  metadata.count = static_cast<uint16_t>(std::min<uint64_t>(
      uint64_t{metadata.CountAt(write.decayed_to, write.half_life)} +
          occurrences,
      kMaxCount));
  metadata.set_last_write(write.now);
}

// Where a push leaves a key that has no row, if anywhere.
std::optional<KeyState> StateOfNew(const TableWrite& write, Key key,
                                   uint32_t occurrences, Row waiting) {
  const Retention& retention = write.params.retention;
  if (retention.min_count > 1) {
    const uint64_t before =
        waiting ? waiting.metadata().CountAt(write.decayed_to, write.half_life)
                : 0;
    return before + occurrences >= retention.min_count ? kRows : kWaiting;
  }
  if (retention.admit_probability == 1) return kRows;
  const double draw =
      static_cast<double>(Mix64(key ^ ~write.noise) >> 11) * 0x1p-53;
  if (draw < Power(1.0 - retention.admit_probability, occurrences))
    return std::nullopt;
  return kRows;
}

}  // namespace

void BatchWriter::Write(std::span<const Share> shares) {
  if (kind_ == WriteKind::kPush) {
    Push(shares);
  } else if (kind_ == WriteKind::kErase) {
    for (const KeyState key_state : kKeyStates) Erase(shares, key_state);
  } else {
    Overwrite(shares, kind_ == WriteKind::kLoadWaiting ? kWaiting : kRows);
  }
  FlushTally();
}

Sizes BatchWriter::CountNew(WriteKind kind, const TableWrite& write,
                            const SlotBatch& batch) {
  const MapsByState& maps = write.table->shares_[batch.slot].maps;
  Sizes added = {};
  for (size_t i = 0; i < batch.keys.size(); ++i) {
    const Key key = batch.keys[i];
    if (maps[kRows].Find(key)) continue;
    const Row waiting = maps[kWaiting].Find(key);
    const auto key_state =
        kind == WriteKind::kPush
            ? StateOfNew(write, key, batch.CountOf(i), waiting)
            : kRows;
    if (key_state == kRows) ++added[kRows];
    if (key_state == kWaiting && !waiting) ++added[kWaiting];
  }
  return added;
}

template <typename Visit>
void BatchWriter::ForEachFound(std::span<const Share> shares,
                               KeyState key_state, Visit visit) {
  put_off_.clear();
  const auto sort_out = [&](Items hits, Items misses) {
    for (const Item* hit : hits) {
      auto& [changes, cold, maps] = *hit->note.stored;
      changes.BeforeChange(maps, key_state, hit->key, hit->row);
    }
    visit(hits);
    for (const Item* miss : misses) put_off_.push_back(*miss);
  };
  RowFinder<Wanted::kAll, Note, decltype(sort_out)> finder(sort_out);
  for (const Share& share : shares) {
    const float* values = share.values.data();
    for (uint32_t i = 0; i < share.keys.size(); ++i) {
      const TableWrite& write = tables_[share.tables[i]];
      StoredTable::Share& stored = write.table->shares_[share.slot];
      Prefetch(&stored.changes);
      Prefetch(values);
      finder.Add(stored.maps[key_state], share.keys[i],
                 {&write, &stored, &share, values, i, share.CountOf(i)});
      values += write.width;
    }
  }
  finder.Finish();
}

template <typename AddKeys>
void BatchWriter::ForEachNew(AddKeys add) {
  // An insertion moves a dozen cache lines, so a flight of these is small.
  constexpr size_t kKeysAtOnce = 2;
  const std::span<Item> items(put_off_);
  const auto at = [&](size_t turn, size_t stage) {
    const size_t first = std::min((turn - stage) * kKeysAtOnce, items.size());
    return items.subspan(first, std::min(kKeysAtOnce, items.size() - first));
  };
  // Before a stage has begun, its `first` wraps around, and it has no items.
  for (size_t turn = 0; turn * kKeysAtOnce < items.size() + 3 * kKeysAtOnce;
       ++turn) {
    for (const Item& item : at(turn, 0)) {
      item.map->PrefetchMembers();
      Prefetch(&item.note.stored->maps[kWaiting]);
    }
    for (const Item& item : at(turn, 1)) item.map->PrefetchOwners(item.key);
    for (const Item& item : at(turn, 2)) {
      for (const RowMap& map : item.note.stored->maps) {
        if (map.size() > 0) map.PrefetchInsert(item.key);
      }
    }
    add(at(turn, 3));
  }
}

void BatchWriter::Push(std::span<const Share> shares) {
  ForEachFound(shares, kRows,
               [&](Items items) { Step(items, /*are_new=*/false); });
  ForEachNew([&](std::span<Item> items) { PushNew(items); });
}

void BatchWriter::Overwrite(std::span<const Share> shares, KeyState key_state) {
  ForEachFound(shares, key_state, [&](Items items) {
    for (const Item* item : items) Set(*item, key_state, item->row);
  });
  ForEachNew([&](std::span<const Item> items) {
    for (const Item& item : items) {
      if (const Row row = Add(item, key_state)) Set(item, key_state, row);
    }
  });
}

void BatchWriter::Erase(std::span<const Share> shares, KeyState key_state) {
  std::vector<Item> found;
  ForEachFound(shares, key_state, [&](Items items) {
    for (const Item* item : items) found.push_back(*item);
  });
  for (const Item& item : found) {
    StoredTable::Share& stored = *item.note.stored;
    stored.maps[key_state].Erase(item.key);
    stored.changes.NoteErased(item.key, stored.key_count());
    --TallyOf(item).growth[key_state];
    if (!item.note.write->makes_room) stored.maps[key_state].NoteSurplus();
  }
}

void BatchWriter::PushNew(std::span<Item> items) {
  std::array<Item*, kFlightKeys> admitted;
  size_t count = 0;
  for (Item& item : items) {
    item.row = Admit(item);
    if (item.row) admitted[count++] = &item;
  }
  for (size_t i = 0; i < count; ++i) {
    Item& item = *admitted[i];
    // The next key of its cell may have moved the row.
    if (&item != &items.back() && (&item)[1].map == item.map &&
        item.map->layout().inline_bytes > 0)
      item.row = item.map->Find(item.key);
    const TableWrite& write = *item.note.write;
    write.table->format().ResetToInitial(item.row, item.key,
                                         write.params.optimizer);
  }
  Step({admitted.data(), count}, /*are_new=*/true);
}

// Returns a new row for a pushed key, unless the key must wait or is turned
// away.
Row BatchWriter::Admit(const Item& item) {
  const TableWrite& write = *item.note.write;
  auto& [changes, cold, maps] = *item.note.stored;
  const Key key = item.key;
  Row waiting = maps[kWaiting].Find(key);
  const std::optional<KeyState> key_state =
      StateOfNew(write, key, item.note.count, waiting);
  if (key_state == kRows) {
    const Row row = Add(item, kRows);
    if (row && HasAdmission(write.params.retention)) ++TallyOf(item).admitted;
    return row;
  }
  if (key_state == kWaiting) {
    if (waiting) {
      changes.BeforeChange(maps, kWaiting, key, waiting);
    } else if (waiting = Add(item, kWaiting); !waiting) {
      return {};
    }
    Touch(write, waiting, item.note.count);
  }
  ++TallyOf(item).deferred;
  return {};
}

// Neighbours that have one kernel go through it together.
void BatchWriter::Step(Items items, bool are_new) {
  std::array<RowStep, kFlightKeys> steps;
  while (!items.empty()) {
    const StepKernel kernel = items[0]->note.write->step;
    size_t count = 0;
    for (; count < items.size() && items[count]->note.write->step == kernel;
         ++count) {
      const Item& item = *items[count];
      const TableWrite& write = *item.note.write;
      Touch(write, item.row, item.note.count);
      // FTRL's l1 could never prune a weight that went on from random noise.
      steps[count] = {&write.params.optimizer,
                      item.row.weights(),
                      item.row.state,
                      item.note.values,
                      item.key ^ write.noise,
                      write.width,
                      are_new ? StepFrom::kState : write.params.step_from};
    }
    for (uint64_t overflowed = kernel({steps.data(), count}); overflowed != 0;
         overflowed &= overflowed - 1) {
      const Item& item = *items[std::countr_zero(overflowed)];
      ++item.note.share->skipped->overflowed;
      ++TallyOf(item).overflowed;
    }
    items = items.subspan(count);
  }
}

void BatchWriter::Set(const Item& item, KeyState key_state, Row row) const {
  const TableWrite& write = *item.note.write;
  if (kind_ == WriteKind::kAssign) {
    Touch(write, row, 0);
    write.table->format().Reset(row, item.note.values, write.params.optimizer);
  } else {
    item.note.stored->maps[key_state].SetBytes(row, item.note.values);
    item.note.stored->changes.Stamp(row);
  }
}

// Gives a key a place in one state, with the metadata that it had in the other,
// if any. With no memory, it changes nothing and returns no row.
Row BatchWriter::Add(const Item& item, KeyState key_state) {
  auto& [changes, cold, maps] = *item.note.stored;
  const Key key = item.key;
  const size_t ceiling = item.note.write->ceiling;
  const Row row = ceiling > 0 ? maps[key_state].Insert(key, ceiling) : Row();
  Tally& tally = TallyOf(item);
  if (!row) {
    std::vector<bool>& turned_away = item.note.share->skipped->turned_away;
    turned_away.resize(item.note.share->keys.size());
    turned_away[item.note.index] = true;
    ++tally.turned_away;
    return row;
  }
  ++tally.growth[key_state];
  row.metadata() = {};
  if (const Row old = maps[Other(key_state)].Find(key)) {
    changes.BeforeChange(maps, Other(key_state), key, old);
    row.metadata() = old.metadata();
    maps[Other(key_state)].Erase(key);
    --tally.growth[Other(key_state)];
  }
  changes.Stamp(row);
  return row;
}

BatchWriter::Tally& BatchWriter::TallyOf(const Item& item) {
  if (tally_.table != item.note.write->table) {
    FlushTally();
    tally_.table = item.note.write->table;
  }
  return tally_;
}

void BatchWriter::FlushTally() {
  const Tally tally = std::exchange(tally_, {});
  if (tally.table == nullptr) return;
  const auto add = [](std::atomic<uint64_t>& counter, uint64_t count) {
    if (count != 0) counter += count;
  };
  for (const KeyState key_state : kKeyStates)
    add(tally.table->size(key_state), tally.growth[key_state]);
  if (is_replay_) return;
  TableCounters& counters = tally.table->counters();
  add(counters.admitted, tally.admitted);
  add(counters.deferred, tally.deferred);
  add(counters.overflowed, tally.overflowed);
  add(counters.turned_away, tally.turned_away);
}

}  // namespace sherwood
