#include "server/memory/compactor.h"

#include "server/shard/shard.h"

namespace sherwood {

void Compactor::Tighten(absl::FunctionRef<bool()> enough) {
  RowMemory& memory = shard_.memory();
  // Another thread may be at it, and its work counts for this one too.
  const MutexLock lock(tightening_);
  if (enough() || !memory.loose().Take()) return;
  memory.NoteShort();  // Or the maps would grow again at once.
  for (const Catalog::Table& table : shard_.catalog().List()) {
    for (const Tier tier : kTiers) {
      RowMemory::Account& account = table->rows->account(tier);
      if (!account.TakeLoose()) continue;
      for (const uint32_t slot : shard_.stored().own_slots) {
        Compact(shard_.slot(slot), table->rows->share(slot).maps[tier]);
        if (enough()) return account.NoteLoose();
      }
    }
  }
}

bool Compactor::CloseHoles() {
  constexpr size_t kBytesUnderALock = 2 << 20;
  RowMemory& memory = shard_.memory();
  const MutexLock lock(moving_);
  const auto start = SteadyClock::now();
  if (start < next_move_ || !memory.ShouldMove()) return false;
  const RowMemory::Moves moves = memory.PlanMoves();
  const std::vector<Catalog::Table> tables = shard_.catalog().List();
  bool has_moved = false;
  for (const uint32_t slot : shard_.stored().own_slots) {
    for (size_t left_bytes = 0; left_bytes == 0;) {
      left_bytes = kBytesUnderALock;
      shard_.slot(slot).Exclusive([&](const SlotHistory&) {
        for (const Catalog::Table& table : tables) {
          for (RowMap& map : table->rows->share(slot).maps)
            map.Move(moves, left_bytes);
        }
      });
      has_moved |= left_bytes < kBytesUnderALock;
    }
  }
  memory.Trim();
  if (has_moved || !memory.ShouldMove()) return true;
  // The blocks are of a table that has been dropped, and is still being saved.
  next_move_ = SteadyClock::now() + 10 * (SteadyClock::now() - start);
  return false;
}

void Compactor::CloseHolesIfDue() {
  while (shard_.memory().must_move() && CloseHoles()) {
  }
}

void Compact(Slot& slot, RowMap& map) {
  for (std::optional<uint64_t> hash = 0; hash;)
    hash =
        slot.Exclusive([&](const SlotHistory&) { return map.Compact(*hash); });
}

}  // namespace sherwood
