#include "storage/table/stored_table.h"

#include "base/random_id.h"

namespace sherwood {
namespace {

// Optimizer state leaves the bucket once that pays for its index. An empty
// bucket then carries none, and the state stays put while its map shifts and
// grows.
RowLayout LayoutOf(const TableRecord& record, KeyState key_state) {
  constexpr size_t kLeastSplitStateBytes = 32;
  const RowFormat format(record.config);
  const auto bytes = static_cast<uint16_t>(format.bytes(key_state));
  if (key_state == kWaiting) return {bytes, bytes, bytes};
  const auto head = static_cast<uint16_t>(format.state_offset());
  if (record.config.layout == Layout::kPacked || bytes > kMaxInlineRowBytes)
    return {bytes, head, 0};
  const bool splits =
      !record.keeps_rows_whole && head + kLeastSplitStateBytes <= bytes;
  return {bytes, head, splits ? head : bytes};
}

std::string AccountName(const std::string& table, KeyState key_state) {
  return key_state == kRows ? table : table + " waiting";
}

}  // namespace

std::shared_ptr<RowMemory::Account> AccountOf(RowMemory& memory,
                                              const std::string& table,
                                              KeyState key_state) {
  return memory.AccountOf(AccountName(table, key_state));
}

size_t LeastBytes(RowMemory& memory, const TableRecord& record,
                  KeyState key_state, std::span<const uint64_t> counts) {
  const auto account = AccountOf(memory, record.config.name, key_state);
  const RowMap map(*account, LayoutOf(record, key_state), 0, 0);
  size_t bytes = 0;
  for (const uint64_t count : counts) bytes += map.GrowthFor(count);
  return bytes;
}

StoredTable::StoredTable(const TableRecord& record, uint32_t slots,
                         RowMemory& memory)
    : id_(record.id),
      format_(record.config),
      accounts_{AccountOf(memory, record.config.name, kRows),
                AccountOf(memory, record.config.name, kWaiting)},
      layouts_{LayoutOf(record, kRows), LayoutOf(record, kWaiting)},
      cold_(id_, format_.bytes()) {
  MakeShares(slots, RandomId());
}

void StoredTable::SetHashSeed(uint64_t seed) {
  MakeShares(shares_.size(), seed);
}

void StoredTable::MakeShares(size_t slots, uint64_t hash_seed) {
  hash_seed_ = hash_seed;
  shares_.clear();
  shares_.reserve(slots);
  for (uint32_t slot = 0; slot < slots; ++slot) {
    const auto map_for = [&](KeyState key_state) {
      return RowMap(account(key_state), layouts_[key_state], hash_seed, slot);
    };
    shares_.push_back({.maps = {map_for(kRows), map_for(kWaiting)}});
  }
}

TableUsage StoredTable::Share::Usage() const {
  const auto& [rows, waiting] = maps;
  const size_t index_bytes = cold != nullptr ? cold->index.bytes() : 0;
  return {.rows = rows.size() + cold_rows(),
          .waiting_keys = waiting.size(),
          .bytes = rows.bytes() + index_bytes + waiting.bytes(),
          .waiting_bytes = waiting.bytes(),
          .cold_rows = cold_rows(),
          .index_bytes = index_bytes};
}

void StoredTable::Rename(RowMemory& memory, const std::string& name) const {
  for (const KeyState key_state : kKeyStates)
    memory.Rename(accounts_[key_state], AccountName(name, key_state));
}

uint32_t StoredTable::WordsFor(WriteKind kind) const {
  if (kind == WriteKind::kErase) return 0;
  if (kind == WriteKind::kPush || kind == WriteKind::kAssign) return dim();
  return static_cast<uint32_t>(
      format_.bytes(kind == WriteKind::kLoad ? kRows : kWaiting) / 4);
}

}  // namespace sherwood
