#include "storage/table/batch_reader.h"

#include <algorithm>

#include "storage/table/row_finder.h"

namespace sherwood {

void BatchReader::CountHits() const {
  for (size_t table = 0; table < tables_.size(); ++table) {
    const auto [hot, cold] = hits_[table];
    TableCounters& counters = tables_[table]->counters();
    if (hot + cold > 0) counters.pull_hits += hot + cold;
    if (cold > 0) counters.cold_hits += cold;
  }
}

void BatchReader::Read(std::span<const Share> shares) {
  struct Answer {
    float* weights;
    bool* found;
    TableIndex table;
  };
  const auto copy_out = [this](RowSearches<Answer> hits,
                               RowSearches<Answer> misses) {
    for (const RowSearch<Answer>* hit : hits) {
      const auto [weights, found, table] = hit->note;
      tables_[table]->format().GetWeights(hit->row.head, weights);
      ++hits_[table].hot;
      if (found != nullptr) *found = true;
    }
    for (const RowSearch<Answer>* miss : misses) {
      const auto [weights, found, table] = miss->note;
      const RowFormat& format = tables_[table]->format();
      if (initial_) {
        format.GetInitialWeights(miss->key, weights);
      } else {
        std::fill_n(weights, format.dim(), 0);
      }
      if (found != nullptr) *found = false;
    }
  };
  RowFinder<Wanted::kWeights, Answer, decltype(copy_out)> finder(copy_out);
  for (const auto [slot, keys, tables, rows, found] : shares) {
    float* weights = rows.data();
    for (size_t i = 0; i < keys.size(); ++i) {
      const StoredTable& table = *tables_[tables[i]];
      finder.Add(table.shares_[slot].maps[kRows], keys[i],
                 {weights, found != nullptr ? found + i : nullptr, tables[i]});
      weights += table.dim();
    }
  }
  finder.Finish();
}

void BatchReader::ReadCold(const Share& share, std::span<const ColdHit> hits) {
  float* weights = share.rows.data();
  for (size_t i = 0; const auto& [table, record, index] : hits) {
    for (; i < index; ++i) weights += tables_[share.tables[i]]->dim();
    table->format().GetWeights(record->bytes.data(), weights);
    ++hits_[share.tables[index]].cold;
    if (share.found != nullptr) share.found[index] = true;
  }
}

}  // namespace sherwood
