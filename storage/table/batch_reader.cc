#include "storage/table/batch_reader.h"

#include <algorithm>

#include "storage/table/row_finder.h"

namespace sherwood {

BatchReader::~BatchReader() {
  for (size_t table = 0; table < tables_.size(); ++table) {
    if (hits_[table] > 0) tables_[table]->counters().pull_hits += hits_[table];
  }
}

void BatchReader::Read(std::span<const Share> shares) {
  KeyCursor begun(shares), visited(shares);
  const auto begin = [&](auto& search) {
    const size_t i = begun.Next();
    const Share& share = begun.share();
    search.Begin(tables_[share.tables[i]]->shares_[share.slot].maps[kRows],
                 share.keys[i]);
  };
  float* out = nullptr;
  const auto copy_out = [&](Row row) {
    const size_t i = visited.Next();
    const Share& share = visited.share();
    const RowFormat& format = tables_[share.tables[i]]->format();
    if (i == 0) out = share.rows.data();
    if (row) {
      format.GetWeights(row, out);
      ++hits_[share.tables[i]];
    } else if (initial_) {
      format.GetInitialWeights(share.keys[i], out);
    } else {
      std::fill_n(out, format.dim(), 0);
    }
    if (share.found != nullptr) share.found[i] = bool{row};
    out += format.dim();
  };
  FindRows<Wanted::kWeights>(CountKeys(shares), begin, copy_out);
}

}  // namespace sherwood
