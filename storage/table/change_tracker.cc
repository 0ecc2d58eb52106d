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
                             Row row) const {
  for (const Capture* capture : captures_) {
    const std::optional<uint64_t>& unread = capture->next_hash[key_state];
    if (!unread || !capture->Wants(row.metadata()) ||
        map.keys().HashOf(key) < *unread)
      continue;
    RowMap::Joined joined;
    capture->sink->Preserve(capture->tag, key_state, key,
                            map.BytesOf(row, joined));
  }
}

void ChangeTracker::NoteErased(const MapsByState& maps, Key key) {
  if (last_save_ == 0 || forgotten_ > last_save_) return;
  erased_.push_back(key);
  if (erased_.size() >
      kErasuresAlwaysKept +
          (maps[kRows].size() + maps[kWaiting].size()) / kRowsPerErasure)
    Forget();
}

void ChangeTracker::Begin(const MapsByState& maps, Capture::Kind kind,
                          Capture& capture) {
  if (generation_ == RowMetadata::kLastGeneration) Renumber(maps);
  capture.through = generation_++;
  captures_.push_back(&capture);
  if (kind == Capture::kSnapshot) return;

  if (kind == Capture::kIncrement && forgotten_ <= base_) capture.after = base_;
  // If this save fails, its erasures go with it.
  if (!erased_.empty()) forgotten_ = capture.through;
  std::vector<Key> erased = std::exchange(erased_, {});
  if (!capture.whole()) capture.erased = std::move(erased);
  last_save_ = capture.through;
}

// Generations are only ever compared with a few boundaries, so each can be
// replaced by how many of those lie below it.
void ChangeTracker::Renumber(const MapsByState& maps) {
  uint16_t zero = 0;
  std::vector<uint16_t*> boundaries = {&zero, &base_, &last_save_, &forgotten_,
                                       &generation_};
  for (Capture* capture : captures_)
    boundaries.insert(boundaries.end(), {&capture->after, &capture->through});
  std::vector<uint16_t> old(boundaries.size());
  std::ranges::transform(boundaries, old.begin(),
                         [](const uint16_t* at) { return *at; });
  std::ranges::sort(old);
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
