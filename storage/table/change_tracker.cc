#include "storage/table/change_tracker.h"

#include <algorithm>
#include <array>
#include <utility>

namespace sherwood {
namespace {

// Past one erased key for this many rows, saving the slot whole is as cheap.
constexpr size_t kRowsPerErasure = 4;
constexpr size_t kErasuresAlwaysKept = 256;

}  // namespace

void ChangeTracker::BeforeChange(const RowMap& map, std::span<const Key> keys,
                                 std::span<std::byte* const> rows,
                                 size_t row_bytes) {
  for (const Capture* capture : captures_) {
    if (!capture->next_hash) continue;
    std::array<KeyMap::Entry, KeyMap::kBatch> unread;
    size_t count = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i] != nullptr && capture->Wants(rows[i]) &&
          map.keys().HashOf(keys[i]) >= capture->next_hash)
        unread[count++] = {keys[i], rows[i]};
    }
    if (count > 0)
      capture->sink->Preserve(capture->tag, {unread.data(), count}, row_bytes);
  }
  for (std::byte* row : rows) {
    if (row != nullptr) Stamp(row);
  }
}

void ChangeTracker::NoteErased(const RowMap& map, Key key) {
  if (last_save_ == 0 || forgotten_ > last_save_) return;
  erased_.push_back(key);
  if (erased_.size() >
      kErasuresAlwaysKept + map.keys().size() / kRowsPerErasure) {
    erased_ = std::vector<Key>();
    forgotten_ = generation_;
  }
}

void ChangeTracker::Begin(const RowMap& map, Capture::Kind kind,
                          Capture& capture) {
  if (generation_ == UINT16_MAX) Renumber(map);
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
void ChangeTracker::Renumber(const RowMap& map) {
  uint16_t zero = 0;
  std::vector<uint16_t*> boundaries = {&zero, &base_, &last_save_, &forgotten_,
                                       &generation_};
  for (Capture* capture : captures_)
    boundaries.insert(boundaries.end(), {&capture->after, &capture->through});
  std::vector<uint16_t> old(boundaries.size());
  std::ranges::transform(boundaries, old.begin(),
                         [](const uint16_t* at) { return *at; });
  std::ranges::sort(old);
  const auto renumber = [&](uint16_t& generation) {
    generation = static_cast<uint16_t>(
        std::ranges::lower_bound(old, generation) - old.begin());
  };
  for (uint16_t* boundary : boundaries) renumber(*boundary);
  std::vector<KeyMap::Entry> entries;
  for (std::optional<uint64_t> next = 0; next; entries.clear()) {
    next = map.EntriesFrom(*next, SIZE_MAX, entries);
    for (const auto& [key, row] : entries) renumber(MetadataOf(row).generation);
  }
}

}  // namespace sherwood
