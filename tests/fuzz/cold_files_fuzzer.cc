// Damages the files of cold rows. Each read must then give the right row or an
// error, and no write may start a row afresh.

#include "base/invariant.h"
#include "server/engine/scan.h"
#include "server/spill/live_rows.h"
#include "tests/fuzz/spilled_files.h"

namespace sherwood {
namespace {

bool IsSpilledRow(Key key, const void* weights) {
  const std::vector<float> row = SpilledFiles::RowOf(key);
  return key < SpilledFiles::kKeys &&
         std::memcmp(weights, row.data(), row.size() * sizeof(float)) == 0;
}

// It returns whether every row could be read.
bool ScanSpilled(TestShard& shard, StoredTable& table) {
  std::vector<Key> keys;
  for (std::optional cursor = ScanCursor(); cursor;) {
    RowPage page;
    const auto next =
        ScanRows(shard, table, *cursor, shard.slot_count(), 64, {}, page);
    if (absl::IsDataLoss(next.status())) return false;
    cursor = next.value();
    for (size_t i = 0; i < page.keys.size(); ++i)
      SHERWOOD_INVARIANT(IsSpilledRow(keys.emplace_back(page.keys[i]),
                                      &page.rows[i * table.dim()]));
  }
  SHERWOOD_INVARIANT(std::set(keys.begin(), keys.end()).size() == keys.size() &&
                     keys.size() == SpilledFiles::kKeys);
  return true;
}

// In the order of the files, as cleaning does.
void SampleSpilled(Shard& shard, StoredTable& table) {
  ColdReads reads;
  uint32_t phase = 0;
  const LiveRows live =
      SampleLiveRows(shard, table, SpilledFiles::kKeys, phase, reads);
  for (const ColdRecord* record : live.records)
    SHERWOOD_INVARIANT(
        IsSpilledRow(record->key, &record->bytes[sizeof(RowMetadata)]));
}

// A gradient of zeros leaves a row as it was, and would make a new one of
// zeros.
bool PullSpilled(TestShard& shard, const Catalog::Table& table, Key key) {
  const std::vector<float> zeros(SpilledFiles::kDim);
  if (key % 2 == 0)
    shard.Write(WriteKind::kPush, {}, {{table, {&key, 1}, zeros.data()}})
        .value();
  const auto rows = shard.Pull({{table, {&key, 1}}});
  SHERWOOD_INVARIANT(rows.empty() || IsSpilledRow(key, rows[0].data()));
  return !rows.empty();
}

}  // namespace
}  // namespace sherwood

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace sherwood;
  MemoryFileSystem files;
  SpilledFiles::Get().Put(files, "/data/cold/", {data, size});
  SpilledServer server(files);
  if (absl::IsDataLoss(server.directory.status())) return 0;
  const Catalog::Table table = server.shard.catalog().Find("t").value();
  const bool is_whole = ScanSpilled(server.shard, *table->rows);
  SampleSpilled(server.shard, *table->rows);
  bool has_all = true;
  for (Key key = 0; key < SpilledFiles::kKeys; ++key)
    has_all &= PullSpilled(server.shard, table, key);
  SHERWOOD_INVARIANT(has_all == is_whole && (is_whole || size > 0));
  return 0;
}
