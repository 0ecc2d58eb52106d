#include "server/eviction/compactor.h"

namespace sherwood {

void Compactor::Tighten(absl::FunctionRef<bool()> enough) {
  RowMemory& memory = shard_.memory();
  // Another thread may be at it, and its work counts for this one too.
  const MutexLock lock(tightening_);
  if (enough() || !memory.loose().Take()) return;
  memory.NoteShort();  // Otherwise the maps would grow again at once.
  for (const Catalog::Table& table : shard_.catalog().List()) {
    for (const KeyState key_state : kKeyStates) {
      RowMemory::Account& account = table->rows->account(key_state);
      if (!account.TakeLoose()) continue;
      for (const uint32_t slot : shard_.stored().own_slots) {
        shard_.cell(slot, *table->rows, key_state).Compact();
        if (enough()) return account.NoteLoose();
      }
    }
  }
}

bool Compactor::CloseHoles() {
  constexpr size_t kBytesUnderALock = 2 << 20;
  constexpr size_t kMostDriftBytes = 1 << 20;
  RowMemory& memory = shard_.memory();
  const MutexLock lock(moving_);
  const auto start = SteadyClock::now();
  const bool rests = start < next_move_ && memory.footprint_bytes() <=
                                               rested_bytes_ + kMostDriftBytes;
  if (rests || !memory.ShouldMove()) return false;
  const RowMemory::Moves moves = memory.PlanMoves();
  const std::vector<Catalog::Table> tables = shard_.catalog().List();
  const std::vector<StoredTable*> rows = RowsOf(tables);
  bool has_moved = false;
  for (const uint32_t slot : shard_.stored().own_slots) {
    for (size_t left_bytes = 0; left_bytes == 0;) {
      left_bytes = kBytesUnderALock;
      shard_.slot(slot).MoveBlocks(rows, moves, left_bytes);
      has_moved |= left_bytes < kBytesUnderALock;
    }
  }
  memory.Trim();
  if (has_moved || !memory.ShouldMove()) return true;
  // The blocks are of a table that has been dropped, and is still being saved.
  // Or writes have overtaken the plan, so the rest ends if memory grows.
  rested_bytes_ = memory.footprint_bytes();
  next_move_ = SteadyClock::now() + 10 * (SteadyClock::now() - start);
  return false;
}

void Compactor::CloseHolesIfDue() {
  while (shard_.memory().must_move() && CloseHoles()) {
  }
}

}  // namespace sherwood
