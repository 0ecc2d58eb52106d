#include "server/checkpoints/restore_check.h"

#include <cmath>
#include <cstring>

#include "absl/container/flat_hash_map.h"
#include "base/saturating.h"
#include "server/checkpoints/table_load.h"
#include "server/memory/kept_keys.h"
#include "server/slots/found_rows.h"
#include "server/spill/spill_marks.h"

namespace sherwood {
namespace {

// Whether two rows are the same as far as both go, except for their times.
bool IsSameRow(Bytes a, Bytes b) {
  const auto same = [&](size_t first, size_t end) {
    return std::memcmp(a.data() + first, b.data() + first, end - first) == 0;
  };
  constexpr size_t kCount = offsetof(RowMetadata, count);
  return same(kCount, kCount + sizeof(uint16_t)) &&
         same(sizeof(RowMetadata), std::min(a.size(), b.size()));
}

// Counts the keys whose rows in a table equal those in a checkpoint's chunks.
// It counts only the slots that this server is the primary of.
struct Matches {
  absl::Status Add(Shard& shard, const SlotAssignment& assignment,
                   StoredTable& table, const RowsChunk& chunk) {
    if (chunk.rows.empty()) return absl::OkStatus();
    const size_t saved_bytes = chunk.rows.size() / chunk.keys.size();
    std::vector<Key> own;
    absl::flat_hash_map<Key, Bytes> saved;
    for (size_t i = 0; i < chunk.keys.size(); ++i) {
      const uint32_t slot = SlotOf(chunk.keys[i], shard.slot_count());
      if (std::ranges::binary_search(assignment.own_slots, slot))
        saved[own.emplace_back(chunk.keys[i])] =
            chunk.rows.subspan(i * saved_bytes, saved_bytes);
    }
    size_t same = 0;
    RETURN_IF_ERROR(ForEachFound(
        shard, table, chunk.key_state, own,
        [&](Key key, Bytes row) { same += IsSameRow(row, saved[key]); }));
    all = same == own.size();
    keys += same;
    return absl::OkStatus();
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
  // A restore that cannot fit is refused before any row is read.
  if (!CheckManifest(4).ok()) RETURN_IF_ERROR(CheckManifest(0));
  for (Table& table : tables_) RETURN_IF_ERROR(Count(table, stop, done_bytes));
  if (!written_.empty()) return absl::OkStatus();
  // Increments alone give only a bound, which is too coarse near a limit.
  if (const Holding bound = HoldingAfter(*result_);
      bound.bytes > RoomBytes() || !CheckFits(bound).ok()) {
    for (Table& table : tables_) {
      if (std::exchange(table.since, 0) != 0)
        RETURN_IF_ERROR(Count(table, stop, done_bytes));
    }
  }
  return CheckFits(HoldingAfter(*result_));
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
  RETURN_IF_ERROR(CheckMemory(holding));
  // Other tables are not evicted for it until it has been decided on.
  if (holding.bytes <= RoomBytes()) result.Claim(shard_.memory());
  return absl::OkStatus();
}

// Checks the fit from the manifest alone. It assumes that each slot has the
// mean number of keys, less this many standard deviations.
absl::Status RestoreCheck::CheckManifest(double deviations) {
  const auto in_each_slot = [&](uint64_t keys) {
    const double mean = static_cast<double>(keys) / shard_.slot_count();
    const double count = mean - deviations * std::sqrt(mean);
    return std::vector(shard_.slot_count(),
                       static_cast<uint64_t>(std::clamp(count, 0.0, 1e9)));
  };
  for (const Table& table : tables_) {
    ASSIGN_OR_RETURN(const Manifest::Table* saved,
                     result_->checkpoint.Find(table.saved_name));
    result_->tables[table.config.name] =
        Weigh(table, {in_each_slot(saved->usage.rows),
                      in_each_slot(saved->usage.waiting_keys)});
  }
  return CheckFits(HoldingAfter(*result_));
}

absl::Status RestoreCheck::CheckFits(const Holding& holding) const {
  RETURN_IF_ERROR(CheckMemory(holding));
  // The share is a little higher than usual, so that a server whose disk was
  // full fits its own rows.
  return holding.demand.CheckDisk(shard_, durability_,
                                  ColdUsage::kMostLiveShare + 0.05);
}

absl::Status RestoreCheck::CheckMemory(const Holding& holding) const {
  const size_t bytes = holding.bytes - holding.evictable_bytes;
  const size_t room_bytes = RoomBytes();
  if (bytes <= room_bytes) return absl::OkStatus();
  const bool all_spill = std::ranges::all_of(
      tables_, [](const Table& table) { return table.config.spill; });
  return absl::ResourceExhaustedError(absl::StrCat(
      "the rows need ", ((bytes - room_bytes) >> 20) + 1,
      " MiB more memory than this server has beside its other tables: raise "
      "--memory-limit, add shards, or drop a table",
      all_spill ? ""
      : shard_.cold_store().is_open()
          ? ". To keep cold rows on disk, first create the table with spill, "
            "or alter it"
          : ". Only a server with a --data-dir can spill rows to disk"));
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
                RETURN_IF_ERROR(Within(
                    absl::StrCat("table '", name,
                                 "' cannot be compared with the checkpoint, so "
                                 "name it to restore it"),
                    more_matches.Add(shard_, *assignment_, *old->rows, chunk)));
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
  result_->tables[name] = Weigh(table, std::move(counts));
  return absl::OkStatus();
}

CheckedRestore::Table RestoreCheck::Weigh(const Table& table,
                                          KeyCounts counts) const {
  std::vector<uint32_t> slots = assignment_->held_slots;
  // The servers will share the copies of the lost slots.
  if (const auto& lost = assignment_->lost_slots; !lost.empty()) {
    const size_t servers = std::max(assignment_->map.shards, 1U);
    const size_t copies =
        std::min<size_t>(shard_.keeper()->state()->replicas, servers);
    std::copy_n(lost.begin(), (lost.size() * copies + servers - 1) / servers,
                std::back_inserter(slots));
  }
  const Demand demand = Demand::Of(
      shard_,
      {.config = table.config, .keeps_rows_whole = table.keeps_rows_whole},
      counts, slots);
  if (table.config.spill) std::ranges::fill(counts[kRows], 0);
  return {std::move(counts), demand};
}

RestoreCheck::Holding RestoreCheck::HoldingAfter(
    const CheckedRestore& result) const {
  RowMemory& memory = shard_.memory();
  Holding holding;
  size_t counted_bytes = 0;  // A part of what is committed now.
  for (const auto& [name, table] : result.tables) {
    holding.demand += table.demand;
    for (const KeyState key_state : kKeyStates)
      counted_bytes += AccountOf(memory, name, key_state)->committed_bytes();
  }
  for (const Catalog::Table& table : shard_.catalog().List()) {
    const TableConfig& config = table->record.config;
    if (result.tables.contains(config.name)) continue;
    Demand demand = Demand::Of(shard_, *table);
    for (const KeyState key_state : kKeyStates) {
      const RowMemory::Account& account = table->rows->account(key_state);
      uint64_t& least = demand.bytes[key_state];
      if (key_state == kRows && Spills(shard_, *table)) {
        least = std::max(least, account.claimed_bytes());
      } else if (!table->loaded() || account.claimed_bytes() > 0) {
        least = account.committed_bytes();
      } else if (config.retention.eviction != Eviction::kNone) {
        holding.evictable_bytes += least;
      }
      counted_bytes += account.committed_bytes();
    }
    holding.demand += demand;
  }
  // The rest belongs to other restores.
  const size_t committed_bytes = memory.committed_bytes();
  holding.bytes = holding.demand.MemoryBytes(memory) +
                  SaturatingSub(committed_bytes, counted_bytes);
  return holding;
}

size_t RestoreCheck::RoomBytes() const {
  return WithinMachine(shard_.memory(), shard_.memory().limits().load_bytes);
}

}  // namespace sherwood
