#include "storage/table/batch_writer.h"

#include <algorithm>

#include "core/settings.h"
#include "storage/optimizer/power.h"
#include "storage/table/row_finder.h"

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
void BatchWriter::ForEachKey(std::span<const Share> shares, KeyState key_state,
                             Visit visit) {
  put_off_.clear();
  KeyCursor begun(shares), visited(shares);
  const auto begin = [&](auto& search) {
    const size_t i = begun.Next();
    const Share& share = begun.share();
    const StoredTable::Share& stored =
        tables_[share.tables[i]].table->shares_[share.slot];
    Prefetch(&stored.changes);
    search.Begin(stored.maps[key_state], share.keys[i]);
  };
  const float* values = nullptr;
  FindRows<Wanted::kAll>(CountKeys(shares), begin, [&](Row row) {
    const size_t i = visited.Next();
    const Share& share = visited.share();
    const TableWrite& write = tables_[share.tables[i]];
    StoredTable::Share& stored = write.table->shares_[share.slot];
    if (i == 0) values = share.values.data();
    if (row)
      stored.changes.BeforeChange(stored.maps, key_state, share.keys[i], row);
    visit(Item{&write, &stored, &share, i, values}, row);
    values += write.width;
  });
}

template <typename AddKey>
void BatchWriter::ForEachNew(KeyState key_state, AddKey add) {
  constexpr size_t kKeysAhead = 3;
  for (const Item& item : put_off_) {
    Prefetch(&item.stored->maps[key_state], kCacheLineBytes);
    Prefetch(&item.stored->maps[Other(key_state)]);
  }
  for (size_t i = 0; i < put_off_.size() + kKeysAhead; ++i) {
    if (i < put_off_.size()) {
      for (const RowMap& map : put_off_[i].stored->maps)
        map.PrefetchInsert(put_off_[i].key());
    }
    if (i >= kKeysAhead) add(put_off_[i - kKeysAhead]);
  }
}

void BatchWriter::Push(std::span<const Share> shares) {
  ForEachKey(shares, kRows, [&](const Item& item, Row row) {
    if (!row) return put_off_.push_back(item);
    Step(item, row, item.write->params.step_from);
  });
  ForEachNew(kRows, [&](const Item& item) { PushNew(item); });
}

void BatchWriter::Overwrite(std::span<const Share> shares, KeyState key_state) {
  ForEachKey(shares, key_state, [&](const Item& item, Row row) {
    row ? Set(item, key_state, row) : put_off_.push_back(item);
  });
  ForEachNew(key_state, [&](const Item& item) {
    if (const Row row = Add(item, key_state)) Set(item, key_state, row);
  });
}

void BatchWriter::Erase(std::span<const Share> shares, KeyState key_state) {
  ForEachKey(shares, key_state, [&](const Item& item, Row row) {
    if (row) put_off_.push_back(item);
  });
  for (const Item& item : put_off_) {
    auto& [changes, maps] = *item.stored;
    maps[key_state].Erase(item.key());
    changes.NoteErased(maps, item.key());
    --TallyOf(item).growth[key_state];
    if (!item.write->makes_room) maps[key_state].NoteSurplus();
  }
}

void BatchWriter::PushNew(const Item& item) {
  const TableWrite& write = *item.write;
  auto& [changes, maps] = *item.stored;
  const Key key = item.key();
  Row waiting = maps[kWaiting].Find(key);
  const std::optional<KeyState> key_state =
      StateOfNew(write, key, item.count(), waiting);
  if (key_state == kRows) {
    const Row row = Add(item, kRows);
    if (!row) return;
    write.table->format().ResetToInitial(row, key, write.params.optimizer);
    // FTRL's l1 could never prune a weight that went on from random noise.
    Step(item, row, StepFrom::kState);
    if (HasAdmission(write.params.retention)) ++TallyOf(item).admitted;
    return;
  }
  if (key_state == kWaiting) {
    if (waiting) {
      changes.BeforeChange(maps, kWaiting, key, waiting);
    } else if (waiting = Add(item, kWaiting); !waiting) {
      return;
    }
    Touch(write, waiting, item.count());
  }
  ++TallyOf(item).deferred;
}

inline void BatchWriter::Step(const Item& item, Row row, StepFrom from) {
  const TableWrite& write = *item.write;
  Touch(write, row, item.count());
  if (write.step(write.params.optimizer,
                 {row.weights(), row.state, item.values, write.width, from,
                  item.key() ^ write.noise}))
    return;
  ++item.share->skipped->overflowed;
  ++TallyOf(item).overflowed;
}

void BatchWriter::Set(const Item& item, KeyState key_state, Row row) const {
  const TableWrite& write = *item.write;
  if (kind_ == WriteKind::kAssign) {
    Touch(write, row, 0);
    write.table->format().Reset(row, item.values, write.params.optimizer);
  } else {
    item.stored->maps[key_state].SetBytes(row, item.values);
    item.stored->changes.Stamp(row);
  }
}

// Gives a key a place in one state, with the metadata that it had in the other,
// if any. With no memory, it changes nothing and returns no row.
Row BatchWriter::Add(const Item& item, KeyState key_state) {
  auto& [changes, maps] = *item.stored;
  const Key key = item.key();
  const size_t ceiling = item.write->ceiling;
  const Row row = ceiling > 0 ? maps[key_state].Insert(key, ceiling) : Row();
  Tally& tally = TallyOf(item);
  if (!row) {
    std::vector<bool>& turned_away = item.share->skipped->turned_away;
    turned_away.resize(item.share->keys.size());
    turned_away[item.index] = true;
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
  if (tally_.table != item.write->table) {
    FlushTally();
    tally_.table = item.write->table;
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
