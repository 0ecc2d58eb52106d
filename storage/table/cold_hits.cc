#include "storage/table/cold_hits.h"

#include "absl/container/inlined_vector.h"
#include "storage/table/row_finder.h"
#include "storage/table/tiers.h"

namespace sherwood {

absl::Status FindColdHits(uint32_t slot, std::span<const Key> keys,
                          const TableIndex* tables, TableAt table_at,
                          ColdReads& reads, std::vector<ColdHit>& hits) {
  struct Note {
    StoredTable* table;
    const ColdIndex* cold;
    uint32_t index;
    uint32_t tag;
  };
  absl::InlinedVector<Note, 128> not_hot;
  const auto note_misses = [&](RowSearches<Note>, RowSearches<Note> misses) {
    for (const RowSearch<Note>* miss : misses) {
      miss->note.cold->PrefetchPage(miss->note.tag);
      not_hot.push_back(miss->note);
    }
  };
  RowFinder<Wanted::kKey, Note, decltype(note_misses)> finder(note_misses);
  for (uint32_t i = 0; i < keys.size();) {
    const TableIndex run = tables[i];
    StoredTable* const table = table_at(run);
    // Most tables are small, and have no cold rows in any slot.
    const Tiers tiers(*table, slot);
    const ColdIndex* const cold =
        table->cold().counters().rows > 0 ? tiers.index() : nullptr;
    Recency* const recency = table->cold().recency();
    for (; i < keys.size() && tables[i] == run; ++i) {
      const uint64_t hash = BucketHash(keys[i], table->hash_seed());
      if (recency != nullptr) recency->NoteUse(hash);
      if (cold != nullptr)
        finder.Add(tiers.map(), keys[i],
                   {table, cold, i, ColdIndex::TagOfHash(hash)});
    }
  }
  finder.Finish();

  constexpr size_t kKeysAhead = 6;
  hits.clear();
  for (size_t i = 0; i < not_hot.size() + kKeysAhead; ++i) {
    if (i < not_hot.size()) not_hot[i].cold->PrefetchEntries(not_hot[i].tag);
    if (i < kKeysAhead) continue;
    const auto [table, cold, index, tag] = not_hot[i - kKeysAhead];
    if (const ColdRecord* record =
            Tiers(*table, slot).FindCold(keys[index], reads))
      hits.push_back({table, record, index});
  }
  return reads.TakeOutcome();
}

}  // namespace sherwood
