#include "server/eviction/room_maker.h"

#include <algorithm>

#include "base/saturating.h"
#include "base/status.h"
#include "server/spill/slot_needs.h"

namespace sherwood {
namespace {

// A new key makes its map grow by no more.
constexpr size_t kMostBytesPerKey = 2 * kMostBlockBytes;
// Tightening wins this much more than is asked, so that it is seldom begun.
constexpr size_t kSpareBytes = kMostBlockBytes;

// Waiting keys get about a fifth of a table's memory.
size_t WeightOf(KeyState key_state, size_t bytes) {
  return bytes * (key_state == kWaiting ? 4 : 1);
}

// The weight in a slot that the largest holding must exceed, for another's map
// to grow to `bytes` at its cost. The margin keeps two holdings from evicting
// each other by turns.
size_t WeightToBeat(KeyState key_state, size_t bytes) {
  return WeightOf(key_state, bytes + bytes / 8);
}

// About what a row takes in a map, with its key and its share of the spare
// room.
size_t BytesInAMap(size_t row_bytes) { return (row_bytes + 16) / 4 * 5; }

}  // namespace

void RoomMaker::BeforeLoad(size_t bytes) {
  RowMemory& memory = shard_.memory();
  if (spiller_.is_needed()) spiller_.TryMakeRoom(bytes).IgnoreError();
  const RowMemory::Limits limits = memory.limits();
  if (memory.loose() && !Fits(limits.hold_bytes()))
    compactor_.Tighten([&] { return Fits(limits.soft_bytes); });
  compactor_.CloseHolesIfDue();
}

bool RoomMaker::Review() {
  RowMemory& memory = shard_.memory();
  if (memory.is_short_here() && memory.loose()) {
    const size_t goal =
        SaturatingSub(memory.committed_bytes(), 16 * kSpareBytes);
    compactor_.Tighten([&] {
      return memory.committed_bytes() <= goal || !memory.is_short_here();
    });
    return true;
  }
  if (memory.is_short() && shard_.keeper() != nullptr) KeepToShare();
  if (const size_t unmet = spiller_.unmet_floor_bytes(); unmet > 0)
    Reclaim(SaturatingSub(memory.limits().soft_bytes, unmet), 0);
  if (memory.used_bytes() <= memory.limits().load_bytes ||
      spiller_.SpillDownTo(memory.limits().soft_bytes))
    return false;
  const MutexLock lock(mutex_);
  const Holdings holdings = Survey();
  return holdings.table != nullptr &&
         Shrink(*holdings.table, holdings.key_state);
}

// A server can evict only from the slots that it is the primary of. If one
// server's slots grew past their share, the servers with their secondaries
// would have to evict from their own slots.
void RoomMaker::KeepToShare() {
  const auto now = SteadyClock::now();
  if (now < next_share_check_) return;
  const SharedState state = shard_.keeper()->state();
  if (state == nullptr || state->replicas == 1 || state->slot_memory == 0)
    return;
  const size_t own_bytes = SlotNeeds(shard_, shard_.own_slots()).memory_bytes;
  next_share_check_ = now + 32 * (SteadyClock::now() - now);
  const size_t share = state->slot_memory * shard_.own_slots().size();
  if (const size_t excess = SaturatingSub(own_bytes, share + share / 32);
      excess > 0)
    Reclaim(SaturatingSub(shard_.memory().committed_bytes(), excess), 0);
}

bool RoomMaker::Fits(size_t ceiling) const {
  return shard_.memory().committed_bytes() + promised_bytes_ <= ceiling;
}

bool RoomMaker::SpillFor(size_t ceiling) {
  return spiller_.is_needed() &&
         spiller_.SpillDownTo(SaturatingSub(ceiling, promised_bytes_));
}

RoomMaker::Holdings RoomMaker::Survey() const {
  Holdings holdings;
  const size_t slots =
      std::max<size_t>(shard_.assignment()->held_slots.size(), 1);
  for (const Catalog::Table& table : shard_.catalog().List()) {
    if (!table->loaded() ||
        table->record.config.retention.eviction == Eviction::kNone)
      continue;
    for (const KeyState key_state : kKeyStates) {
      if (key_state == kRows && Spills(shard_, *table)) continue;
      const RowMemory::Account& account = table->rows->account(key_state);
      // Evicting below a claim would free nothing.
      if (account.used_bytes() <= account.claimed_bytes()) continue;
      holdings.bytes += account.used_bytes();
      const size_t weight =
          WeightOf(key_state, account.used_bytes()) / slots + 1;
      if (weight > holdings.slot_weight)
        holdings = {holdings.bytes, table, key_state, weight};
    }
  }
  return holdings;
}

// Holdings keep what lies between the ceiling and all that a server may hold.
// So they go on taking keys, however much the other tables have.
bool RoomMaker::MayEvictFrom(const Holdings& holdings, size_t weight,
                             size_t ceiling) const {
  const RowMemory::Limits limits = shard_.memory().limits();
  return holdings.slot_weight > weight &&
         holdings.bytes >
             (ceiling > limits.soft_bytes ? 0 : limits.reserve_bytes() / 2);
}

// Evicts only from holdings with more than `weight` in a slot.
bool RoomMaker::Reclaim(size_t ceiling, size_t weight) {
  if (Fits(ceiling) || SpillFor(ceiling)) return true;
  compactor_.Tighten([&] { return Fits(SaturatingSub(ceiling, kSpareBytes)); });
  const MutexLock lock(mutex_);
  while (!Fits(ceiling)) {
    const Holdings holdings = Survey();
    if (!MayEvictFrom(holdings, weight, ceiling) ||
        !Shrink(*holdings.table, holdings.key_state))
      return false;
  }
  return true;
}

// Evicts from the holding's largest map until that is smaller. Each round goes
// lower than the last, whatever writes have added.
bool RoomMaker::Shrink(const TableList::Entry& table, KeyState key_state) {
  const auto cell_in = [&](uint32_t slot) {
    return shard_.cell(slot, *table.rows, key_state);
  };
  size_t before = 0;
  uint32_t largest = 0;
  for (const uint32_t slot : shard_.own_slots()) {
    if (const size_t bytes = cell_in(slot).occupancy().bytes; bytes > before)
      std::tie(before, largest) = std::pair(bytes, slot);
  }
  Evictor evictor(shard_, table, key_state, Cause::kMemory);
  for (size_t keep = SIZE_MAX; before > 0;) {
    cell_in(largest).Compact();
    const auto [size, capacity, bytes] = cell_in(largest).occupancy();
    if (bytes < before || keep == 0) return bytes < before;
    keep = std::min(keep, size) * 15 / 16;
    evictor.TrimSlot(largest, keep);
  }
  return false;
}

RoomMaker::Write::Write(RoomMaker& maker, WriteKind kind,
                        std::span<const TableList::Entry* const> tables)
    : maker_(maker), kind_(kind), tables_(tables) {
  for (const TableList::Entry* table : tables) {
    if (Spills(maker.shard_, *table))
      spilling_row_bytes_ =
          std::max(spilling_row_bytes_, table->rows->row_bytes());
  }
}

bool RoomMaker::Write::Prepare(size_t keys) {
  if (IsAmpleFor(keys)) return true;
  if (spilling_row_bytes_ == 0) return false;
  SpillFor(keys);
  return spilled_.ok() &&
         std::ranges::all_of(tables_, [&](const TableList::Entry* table) {
           return Spills(maker_.shard_, *table) &&
                  table->record.config.retention.min_count <= 1 &&
                  !maker_.spiller_.IsFullFor(*table);
         });
}

absl::Status RoomMaker::Write::PrepareLoad(size_t keys) {
  SpillFor(keys);
  maker_.BeforeLoad();
  if (spilled_.ok() || maker_.Fits(maker_.shard_.memory().limits().load_bytes))
    return absl::OkStatus();
  return absl::ResourceExhaustedError(spilled_.message());
}

void RoomMaker::Write::SpillFor(size_t keys) {
  if (spilling_row_bytes_ > 0 && spilled_.ok())
    spilled_ =
        maker_.spiller_.MakeRoom(keys * BytesInAMap(spilling_row_bytes_));
}

bool RoomMaker::Write::IsAmpleFor(size_t keys) const {
  const RowMemory& memory = maker_.shard_.memory();
  return memory.is_roomy() &&
         maker_.Fits(SaturatingSub(memory.limits().soft_bytes,
                                   keys * kMostBytesPerKey));
}

absl::StatusOr<size_t> RoomMaker::Write::Admit(const TableList::Entry& table,
                                               const TableWrite& write,
                                               const SlotBatch& batch) {
  assumed_keys_ += batch.keys.size();
  if (IsAmpleFor(assumed_keys_)) return SIZE_MAX;

  const Retention& retention = table.record.config.retention;
  size_t ceiling = SIZE_MAX;
  for (const KeyState key_state : kKeyStates) {
    if (key_state == kWaiting &&
        (kind_ != WriteKind::kPush || retention.min_count <= 1))
      break;
    if (key_state == kRows && Spills(maker_.shard_, table)) {
      ASSIGN_OR_RETURN(ceiling, AdmitSpilling(table, write, batch));
      continue;
    }
    const Need need = Measure(write, batch, key_state);
    if (need.added == 0) continue;
    if (retention.eviction != Eviction::kNone) {
      AdmitEvicting(table, write, batch, key_state, need);
    } else {
      ceiling = std::min(ceiling, AdmitKeeping(need));
    }
  }
  return ceiling;
}

void RoomMaker::Write::EndSlot() {
  assumed_keys_ = 0;
  if (promised_bytes_ > 0)
    maker_.promised_bytes_ -= std::exchange(promised_bytes_, 0);
  if (std::exchange(owes_, false))
    maker_.Repay(maker_.shard_.memory().limits().hold_bytes());
  maker_.compactor_.CloseHolesIfDue();
}

Cell::Need RoomMaker::Write::Measure(const TableWrite& write,
                                     const SlotBatch& batch,
                                     KeyState key_state) const {
  Shard& shard = maker_.shard_;
  const bool is_over = !maker_.Fits(shard.memory().limits().hold_bytes());
  return shard.cell(batch.slot, *write.table, key_state)
      .Measure(kind_, write, batch, is_over);
}

// Prepare has made room, if that could be done. Cold rows are promoted whatever
// the ceiling, and can then be spilled again. A table that is full and has a
// policy evicts after the write.
absl::StatusOr<size_t> RoomMaker::Write::AdmitSpilling(
    const TableList::Entry& table, const TableWrite& write,
    const SlotBatch& batch) const {
  const size_t soft = maker_.shard_.memory().limits().soft_bytes;
  const Cell cell = maker_.shard_.cell(batch.slot, *write.table);
  if (absl::IsUnavailable(spilled_) && !maker_.Fits(soft) &&
      cell.Measure(kind_, write, batch, /*is_over=*/true).added > 0)
    return spilled_;
  if (maker_.spiller_.IsFullFor(table) &&
      table.record.config.retention.eviction == Eviction::kNone)
    return 0;
  return absl::IsResourceExhausted(spilled_) ? soft : SIZE_MAX;
}

// Returns the ceiling for a table that has no policy.
size_t RoomMaker::Write::AdmitKeeping(const Need& need) {
  const size_t hold = maker_.shard_.memory().limits().hold_bytes();
  if (need.growth_bytes > 0 && Promise(need.growth_bytes, 0)) return SIZE_MAX;
  if (!Reach(hold, 0)) return 0;
  // A map that has a spare place grows only if its keys have fallen unevenly.
  return need.growth_bytes > 0 ? std::max<size_t>(SoftLimit(), 1) : hold;
}

void RoomMaker::Write::AdmitEvicting(const TableList::Entry& table,
                                     const TableWrite& write,
                                     const SlotBatch& batch, KeyState key_state,
                                     Need need) {
  RowMemory& memory = maker_.shard_.memory();
  owes_ |= !maker_.Fits(memory.limits().hold_bytes());
  Evictor evictor(maker_.shard_, table, key_state, Cause::kMemory);
  if (need.growth_bytes == 0) {
    // Large maps that cannot grow are trimmed one by one, before they all fill.
    const size_t step = need.bytes / 4;
    const auto may_grow = [&] {
      return maker_.Fits(SaturatingSub(SoftLimit(), step));
    };
    if (need.bytes < kMostBlockBytes ||
        need.size + need.added < need.capacity - need.capacity / 8 ||
        may_grow() ||
        holdings().slot_weight > WeightToBeat(key_state, need.bytes + step))
      return;
    if (memory.loose()) maker_.compactor_.Tighten(may_grow);
    if (may_grow()) return;
    memory.NoteShort();
    return evictor.TrimCrowded(batch.slot, batch.keys);
  }
  if (Promise(need.growth_bytes,
              WeightToBeat(key_state, need.bytes + need.growth_bytes)))
    return;
  owes_ = true;
  // There is always a little for holdings: see MayEvictFrom.
  if (holdings().bytes + need.growth_bytes <=
      memory.limits().reserve_bytes() / 2)
    return holdings_.reset();
  evictor.TrimSlot(batch.slot, SaturatingSub(need.capacity, need.added),
                   batch.keys);
  if (need = Measure(write, batch, key_state); need.growth_bytes > 0)
    Promise(need.growth_bytes, 0);
}

// While a server that has copies is short, this one grows by no more than it
// frees.
size_t RoomMaker::Write::SoftLimit() const {
  const RowMemory& memory = maker_.shard_.memory();
  return std::min(
      maker_.spiller_.CeilingForOthers(),
      memory.is_short_elsewhere() ? memory.committed_bytes() : SIZE_MAX);
}

// Sets bytes aside for the slot at hand, at the cost of holdings with more than
// `weight` in a slot.
bool RoomMaker::Write::Promise(size_t bytes, size_t weight) {
  RowMemory& memory = maker_.shard_.memory();
  const size_t soft = SoftLimit();
  maker_.promised_bytes_ += bytes;
  const bool kept = Reach(soft, weight);
  if (kept) {
    promised_bytes_ += bytes;
  } else {
    maker_.promised_bytes_ -= bytes;
    if (!memory.is_short_elsewhere()) memory.NoteShort();
  }
  return kept;
}

// Like Reclaim, but it takes no lock where nothing could be reclaimed.
bool RoomMaker::Write::Reach(size_t ceiling, size_t weight) {
  if (maker_.Fits(ceiling) || maker_.SpillFor(ceiling)) return true;
  if (!maker_.shard_.memory().loose() &&
      !maker_.MayEvictFrom(holdings(), weight, ceiling))
    return false;
  holdings_.reset();
  return maker_.Reclaim(ceiling, weight);
}

const RoomMaker::Holdings& RoomMaker::Write::holdings() {
  if (!holdings_) holdings_ = maker_.Survey();
  return *holdings_;
}

}  // namespace sherwood
