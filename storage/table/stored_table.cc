#include "storage/table/stored_table.h"

#include "core/random_id.h"

namespace sherwood {
namespace {

// Optimizer state leaves the bucket if that saves memory: an empty bucket then
// carries none, and the state stays put while its map shifts and grows.
RowLayout LayoutOf(const TableConfig& config, KeyState key_state) {
  const RowFormat format(config);
  const auto bytes = static_cast<uint16_t>(format.bytes(key_state));
  if (key_state == kWaiting) return {bytes, bytes, bytes};
  const auto head = static_cast<uint16_t>(format.state_offset());
  if (config.layout == Layout::kPacked || bytes > kMaxInlineRowBytes)
    return {bytes, head, 0};
  constexpr size_t kLeastSplitStateBytes = 32;
  return {bytes, head, head + kLeastSplitStateBytes <= bytes ? head : bytes};
}

RowMap EmptyMap(RowMemory::Account& account, const TableConfig& config,
                KeyState key_state, uint64_t seed, uint32_t slot) {
  return {account, LayoutOf(config, key_state), seed, slot};
}

}  // namespace

std::shared_ptr<RowMemory::Account> AccountOf(RowMemory& memory,
                                              const std::string& table,
                                              KeyState key_state) {
  return memory.AccountOf(key_state == kRows ? table : table + " waiting");
}

size_t LeastBytes(RowMemory& memory, const TableConfig& config,
                  KeyState key_state, std::span<const uint64_t> counts) {
  const auto account = AccountOf(memory, config.name, key_state);
  const RowMap map = EmptyMap(*account, config, key_state, 0, 0);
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

}  // namespace sherwood
