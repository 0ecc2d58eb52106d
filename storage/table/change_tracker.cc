#include "storage/table/change_tracker.h"

#include <algorithm>
#include <utility>

namespace sherwood {
namespace {

// Past one erased key for this many rows, saving the slot whole is as cheap.
constexpr size_t kRowsPerErasure = 4;
constexpr size_t kErasuresAlwaysKept = 256;

}  // namespace

void ChangeTracker::Preserve(const RowMap& map, KeyState key_state, Key key,
                             Row row, Audience audience) const {
  for (const Capture* capture : captures_) {
    if (audience == (capture->is_snapshot ? kForSaves : kForSnapshots))
      continue;
    const std::optional<uint64_t>& unread = capture->next_hash[key_state];
    if (!unread || !capture->Wants(row.metadata()) ||
        map.keys().HashOf(key) < *unread)
      continue;
    RowMap::Joined joined;
    capture->sink->Preserve(capture->tag, key_state, key,
                            map.BytesOf(row, joined));
  }
}

// A snapshot has the row through the index, so it must skip the promoted row as
// if it were new.
void ChangeTracker::NotePromoted(const RowMap& map, Key key, Row row) const {
  if (std::ranges::none_of(captures_, [](const Capture* capture) {
        return capture->is_snapshot && capture->next_hash[kRows];
      }))
    return;
  Preserve(map, kRows, key, row, kForSaves);
  Stamp(row);
}

void ChangeTracker::BreakSaves() {
  for (Capture* capture : captures_)
    capture->is_broken |= !capture->is_snapshot;
  Forget();
}

uint16_t ChangeTracker::Narrow(uint32_t generation) const {
  const auto boundary = std::ranges::lower_bound(renumbered_, generation);
  return static_cast<uint16_t>(boundary != renumbered_.end()
                                   ? boundary - renumbered_.begin()
                                   : generation - offset_);
}

void ChangeTracker::NoteErased(Key key, size_t keys_left) {
  if (saves_.empty()) return;
  erased_.push_back(key);
  const size_t most = kErasuresAlwaysKept + keys_left / kRowsPerErasure;
  while (erased_.size() > most) {
    saves_.erase(saves_.begin());
    DropUnneededErasures();
  }
}

void ChangeTracker::Begin(const MapsByState& maps, const SaveIds& ids,
                          Capture& capture) {
  if (generation_ == RowMetadata::kLastGeneration) Renumber(maps);
  capture.through = generation_++;
  captures_.push_back(&capture);
  if (ids.save == 0) return;

  const auto base = std::ranges::find(saves_, ids.base, &Save::id);
  if (base != saves_.end()) {
    capture.after = base->through;
    capture.since = base->begun;
    capture.erased.assign(erased_.begin() + base->erased_before, erased_.end());
  }
  std::erase_if(saves_, [&](const Save& save) {
    return std::ranges::count(ids.kept, save.id) == 0;
  });
  saves_.push_back({ids.save, static_cast<uint32_t>(erased_.size()),
                    capture.through, SteadyClock::now()});
  DropUnneededErasures();
}

void ChangeTracker::DropUnneededErasures() {
  if (saves_.empty()) return Forget();
  const uint32_t unneeded = saves_.front().erased_before;
  if (unneeded == 0) return;
  erased_ = std::vector(erased_.begin() + unneeded, erased_.end());
  for (Save& save : saves_) save.erased_before -= unneeded;
}

// Generations are only ever compared with a few boundaries, so each can be
// replaced by how many of those lie below it.
void ChangeTracker::Renumber(const MapsByState& maps) {
  uint16_t zero = 0;
  std::vector<uint16_t*> boundaries = {&zero, &generation_};
  for (Save& save : saves_) boundaries.push_back(&save.through);
  for (Capture* capture : captures_)
    boundaries.insert(boundaries.end(), {&capture->after, &capture->through});
  std::vector<uint16_t> old(boundaries.size());
  std::ranges::transform(boundaries, old.begin(),
                         [](const uint16_t* at) { return *at; });
  std::ranges::sort(old);
  old.erase(std::ranges::unique(old).begin(), old.end());
  std::vector<uint32_t> wide(old.size());
  std::ranges::transform(old, wide.begin(),
                         [&](uint16_t at) { return Widen(at); });
  // The current generation is the last boundary.
  offset_ = wide.back() - static_cast<uint32_t>(wide.size() - 1);
  renumbered_ = std::move(wide);
  const auto renumbered = [&](uint16_t generation) {
    return static_cast<uint16_t>(std::ranges::lower_bound(old, generation) -
                                 old.begin());
  };
  for (uint16_t* boundary : boundaries) *boundary = renumbered(*boundary);

  std::vector<RowMap::Entry> entries;
  for (const RowMap& map : maps) {
    for (std::optional<uint64_t> next = 0; next; entries.clear()) {
      next = map.EntriesFrom(*next, SIZE_MAX, entries);
      for (const auto& [key, row] : entries)
        row.metadata().generation = renumbered(row.metadata().generation);
    }
  }
}

}  // namespace sherwood
