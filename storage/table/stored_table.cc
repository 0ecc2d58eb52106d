#include "storage/table/stored_table.h"

#include <algorithm>

#include "core/random_id.h"
#include "storage/table/row_finder.h"

namespace sherwood {
namespace {

bool IsPacked(const TableConfig& config) {
  return config.layout == Layout::kPacked ||
         RowBytes(config) > kMaxInlineRowBytes;
}

RowMap EmptyMap(RowMemory::Account& account, const TableConfig& config,
                Tier tier, uint64_t seed, uint32_t slot) {
  return {account, RowFormat(config).bytes(tier),
          tier == kRows && IsPacked(config), seed, slot};
}

}  // namespace

std::shared_ptr<RowMemory::Account> AccountOf(RowMemory& memory,
                                              const std::string& table,
                                              Tier tier) {
  return memory.AccountOf(tier == kRows ? table : table + " waiting");
}

size_t LeastBytes(RowMemory& memory, const TableConfig& config, Tier tier,
                  std::span<const uint64_t> counts) {
  const auto account = AccountOf(memory, config.name, tier);
  const RowMap map = EmptyMap(*account, config, tier, 0, 0);
  size_t bytes = 0;
  for (const uint64_t count : counts) bytes += map.GrowthFor(count);
  return bytes;
}

StoredTable::StoredTable(uint64_t id, const TableConfig& config, uint32_t slots,
                         RowMemory& memory)
    : id_(id),
      format_(config),
      accounts_{AccountOf(memory, config.name, kRows),
                AccountOf(memory, config.name, kWaiting)} {
  const uint64_t seed = RandomId();
  shares_.reserve(slots);
  for (uint32_t slot = 0; slot < slots; ++slot) {
    shares_.push_back(
        {.maps = {EmptyMap(account(kRows), config, kRows, seed, slot),
                  EmptyMap(account(kWaiting), config, kWaiting, seed, slot)}});
  }
}

uint32_t StoredTable::WordsFor(WriteKind kind) const {
  if (kind == WriteKind::kErase) return 0;
  if (kind == WriteKind::kPush || kind == WriteKind::kAssign) return dim();
  return static_cast<uint32_t>(
      format_.bytes(kind == WriteKind::kLoad ? kRows : kWaiting) / 4);
}

void StoredTable::Scan(uint32_t slot, std::optional<Key> after, size_t limit,
                       RowPage& page) const {
  const std::vector<Key> keys = map(slot).keys().KeysAfter(after, limit);
  page.keys.insert(page.keys.end(), keys.begin(), keys.end());
  page.rows.resize(page.keys.size() * dim());
  const auto read = [&](size_t, FoundRows rows) {
    for (std::byte* row : rows) {
      format_.GetWeights(row, &page.rows[page.counts.size() * dim()]);
      page.counts.push_back(MetadataOf(row).count);
    }
  };
  RowFinder::ForBatches({&map(slot), keys, format_.state_offset()}, read);
}

void StoredTable::ReadCapture(uint32_t slot, Tier tier, Capture& capture,
                              RowBatch& batch) const {
  constexpr size_t kStepBytes = 256 << 10;
  constexpr size_t kRowsAhead = 8;
  std::optional<uint64_t>& next = capture.next_hash[tier];
  if (!next) return;
  const size_t bytes = format_.bytes(tier);
  std::vector<KeyMap::Entry> entries;
  next = map(slot, tier).EntriesFrom(*next, kStepBytes / bytes, entries);
  for (size_t i = 0; i < entries.size(); ++i) {
    if (i + kRowsAhead < entries.size())
      PrefetchRow(entries[i + kRowsAhead].value, bytes);
    const auto [key, row] = entries[i];
    if (capture.Wants(row)) batch.Add(key, row, bytes);
  }
}

}  // namespace sherwood
