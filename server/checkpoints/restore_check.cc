#include "server/checkpoints/restore_check.h"

#include <cstring>

#include "server/checkpoints/key_counts.h"
#include "server/checkpoints/table_load.h"
#include "server/memory/kept_keys.h"

namespace sherwood {
namespace {

// How many of the chunk's keys the table has as the chunk does, but for their
// times. It counts only the slots that this server is the primary of.
struct Matches {
  void Add(Shard& shard, const SlotAssignment& assignment, StoredTable& table,
           const RowsChunk& chunk) {
    if (chunk.rows.empty()) return;
    const size_t saved_bytes = chunk.rows.size() / chunk.keys.size();
    const size_t bytes =
        std::min(saved_bytes, table.format().bytes(chunk.key_state));
    RowBatch row;
    for (size_t i = 0; all && i < chunk.keys.size(); ++i) {
      const uint32_t slot = SlotOf(chunk.keys[i], shard.slot_count());
      if (!std::ranges::binary_search(assignment.own_slots, slot)) continue;
      const std::byte* saved = &chunk.rows[i * saved_bytes];
      row.Clear();
      shard.cell(slot, table, chunk.key_state)
          .ReadRows({&chunk.keys[i], 1}, row)
          .IgnoreError();
      const auto has = [&](size_t first, size_t end) {
        return std::memcmp(&row.rows[first], saved + first, end - first) == 0;
      };
      constexpr size_t kCount = offsetof(RowMetadata, count);
      all = !row.keys.empty() && has(kCount, kCount + sizeof(uint16_t)) &&
            (bytes == sizeof(RowMetadata) || has(sizeof(RowMetadata), bytes));
      ++keys;
    }
  }

  bool all = true;
  uint64_t keys = 0;
};

}  // namespace

// Nobody has the lost slots yet, so every server checks them.
RestoreCheck::RestoreCheck(Shard& shard, const Durability& durability,
                           Checkpoint checkpoint, std::vector<Table> tables)
    : shard_(shard),
      durability_(durability),
      assignment_(shard.assignment()),
      keys_(KeysOf(shard, assignment_->held_slots) |
            KeysOf(shard, assignment_->lost_slots)),
      tables_(std::move(tables)),
      result_(new CheckedRestore{std::move(checkpoint)}) {}

absl::StatusOr<uint64_t> RestoreCheck::FileBytes() {
  std::vector<Checkpoint::Selection> selections;
  selections.reserve(tables_.size());
  for (const Table& table : tables_) selections.push_back(SelectionOf(table));
  return result_->checkpoint.FileBytes(selections);
}

absl::Status RestoreCheck::Run(const std::stop_token& stop,
                               std::atomic<uint64_t>& done_bytes) {
  for (Table& table : tables_) RETURN_IF_ERROR(Count(table, stop, done_bytes));
  if (!written_.empty()) return absl::OkStatus();
  // Increments alone give only a bound, which is too coarse near the limit.
  if (HoldingAfter(*result_).bytes > RoomBytes()) {
    for (Table& table : tables_) {
      if (std::exchange(table.since, 0) != 0)
        RETURN_IF_ERROR(Count(table, stop, done_bytes));
    }
  }
  RETURN_IF_ERROR(CheckFits(HoldingAfter(*result_)));
  return CheckDisk();
}

absl::Status RestoreCheck::Confirm(CheckedRestore& result) {
  for (const Table& table : tables_) {
    const auto now = shard_.catalog().Find(table.config.name);
    if (table.is_guarded && now.ok() &&
        (*now)->rows->counters().changes != table.changes)
      written_.push_back(table.config.name);
  }
  if (!written_.empty()) return absl::OkStatus();
  const Holding holding = HoldingAfter(result);
  RETURN_IF_ERROR(CheckFits(holding));
  // Other tables are not evicted for it until it has been decided on.
  if (holding.bytes <= RoomBytes()) result.Claim(shard_.memory());
  return absl::OkStatus();
}

absl::Status RestoreCheck::CheckFits(Holding holding) const {
  const size_t bytes = holding.bytes - holding.evictable_bytes;
  const size_t room_bytes = RoomBytes();
  if (bytes <= room_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the rows need ", ((bytes - room_bytes) >> 20) + 1,
      " MiB more memory than this server has beside its other tables: raise "
      "--memory-limit, add shards, or drop a table"));
}

Checkpoint::Selection RestoreCheck::SelectionOf(const Table& table) const {
  return {table.saved_name, keys_, table.since,
          MostKeysToKeep(shard_.memory())};
}

absl::Status RestoreCheck::Count(Table& table, const std::stop_token& stop,
                                 std::atomic<uint64_t>& done_bytes) {
  const std::string& name = table.config.name;
  const Catalog::Table old = shard_.catalog().Find(name).value_or(nullptr);
  if (old != nullptr) table.changes = old->rows->counters().changes;
  // A table that is new, or behind, has no write to lose.
  const TableUsage usage = old ? shard_.Usage(*old) : TableUsage();
  const bool compares = table.is_guarded && old != nullptr &&
                        !table.is_behind &&
                        usage.rows + usage.waiting_keys + table.changes > 0;
  Matches matches = {.all = compares && old->rows->dim() == table.config.dim};
  KeyCounts counts =
      table.since != 0 && old ? CountsOf(shard_, *old->rows) : NoKeys(shard_);
  RETURN_IF_ERROR(Checkpoint::InParts(
      SelectionOf(table), [&](const Checkpoint::Selection& part) {
        // A part that fails is read again, and so counts for nothing.
        KeyCounts more_counts = counts;
        Matches more_matches = matches;
        RETURN_IF_ERROR(
            result_->checkpoint.Read(part, [&](const RowsChunk& chunk) {
              done_bytes += chunk.file_bytes;
              CountKeys(chunk, more_counts);
              if (more_matches.all)
                more_matches.Add(shard_, *assignment_, *old->rows, chunk);
              return stop.stop_requested()
                         ? absl::CancelledError("it was cancelled")
                         : absl::OkStatus();
            }));
        counts = std::move(more_counts);
        matches = more_matches;
        return absl::OkStatus();
      }));
  if (compares &&
      !(matches.all && matches.keys == usage.rows + usage.waiting_keys))
    written_.push_back(name);
  const Sizes bytes = {BytesFor(table, kRows, counts[kRows]),
                       BytesFor(table, kWaiting, counts[kWaiting])};
  result_->tables[name] = {std::move(counts), bytes};
  return absl::OkStatus();
}

// The servers will share the copies of the lost slots.
size_t RestoreCheck::BytesFor(const Table& table, KeyState key_state,
                              const std::vector<uint64_t>& counts) const {
  const auto in = [&](const std::vector<uint32_t>& slots) {
    return LeastBytesIn(
        shard_.memory(),
        {.config = table.config, .keeps_rows_whole = table.keeps_rows_whole},
        key_state, counts, slots);
  };
  const size_t held = in(assignment_->held_slots);
  if (assignment_->lost_slots.empty()) return held;
  const size_t servers = std::max(assignment_->map.shards, 1U);
  return held +
         in(assignment_->lost_slots) / servers *
             std::min<size_t>(shard_.keeper()->state()->replicas, servers);
}

RestoreCheck::Holding RestoreCheck::HoldingAfter(
    const CheckedRestore& result) const {
  RowMemory& memory = shard_.memory();
  Holding holding;
  size_t counted_bytes = 0;  // Of what is committed now.
  for (const auto& [name, table] : result.tables) {
    for (const KeyState key_state : kKeyStates) {
      holding.bytes += table.bytes[key_state];
      counted_bytes += AccountOf(memory, name, key_state)->committed_bytes();
    }
  }
  for (const Catalog::Table& table : shard_.catalog().List()) {
    const TableConfig& config = table->record.config;
    if (result.tables.contains(config.name) || !table->loaded()) continue;
    const KeyCounts counts = CountsOf(shard_, *table->rows);
    for (const KeyState key_state : kKeyStates) {
      const RowMemory::Account& account = table->rows->account(key_state);
      if (account.claimed_bytes() > 0) continue;
      const size_t least =
          LeastBytes(memory, table->record, key_state, counts[key_state]);
      holding.bytes += least;
      counted_bytes += account.used_bytes();
      if (config.retention.eviction != Eviction::kNone)
        holding.evictable_bytes += least;
    }
  }
  // The rest is of other restores.
  const size_t committed_bytes = memory.committed_bytes();
  holding.bytes += committed_bytes - std::min(committed_bytes, counted_bytes);
  return holding;
}

size_t RestoreCheck::RoomBytes() const {
  return WithinMachine(shard_.memory(), shard_.memory().limits().load_bytes);
}

absl::Status RestoreCheck::CheckDisk() const {
  uint64_t bytes = 0;
  for (const Table& table : tables_)
    bytes +=
        FileBytesOf(table.config, result_->tables.at(table.config.name).counts);
  for (const Catalog::Table& table : shard_.catalog().List()) {
    if (!result_->tables.contains(table->record.config.name))
      bytes +=
          FileBytesOf(table->record.config, CountsOf(shard_, *table->rows));
  }
  return durability_.CheckDiskFor(bytes);
}

}  // namespace sherwood
