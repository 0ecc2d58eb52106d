#include "storage/slot/change_notes.h"

#include <algorithm>
#include <bit>

#include "base/random_id.h"
#include "core/limits.h"

namespace sherwood {

ChangeNotes::ChangeNotes()
    : first_(RandomId() / 2 + 1), end_(first_), ring_(1) {}

void ChangeNotes::Add(std::span<const TableWrite> tables,
                      const SlotBatch& batch) {
  const size_t count = end_ - first_ + batch.keys.size();
  if (count > ring_.size()) Fit(count);
  for (size_t i = 0; i < batch.keys.size(); ++i) {
    StoredTable& table = *tables[batch.tables[i]].table;
    if (table.followed()) ring_[PlaceOf(end_++)] = {table.id(), batch.keys[i]};
  }
  if (end_ - first_ <= ring_.size()) return;
  first_ = end_ - ring_.size();
  absl::erase_if(followers_, [&](const auto& follower) {
    return follower.second.sent < first_;
  });
}

ChangeNotes::Taken ChangeNotes::Take(const Wanted& wanted) {
  most_kept_ = std::bit_floor(std::max<size_t>(wanted.most_kept, 1));
  const bool has_gap = wanted.offset < first_ || wanted.offset > end_;
  const uint64_t from = has_gap ? end_ : wanted.offset;
  uint64_t next = from;
  while (next < end_) {
    const auto rest = std::span(ring_).subspan(PlaceOf(next));
    const auto run = rest.first(std::min(rest.size(), end_ - next));
    const size_t taken = wanted.take(run);
    next += taken;
    if (taken < run.size()) break;
  }

  followers_[wanted.follower] = {from, next, wanted.now};
  // In a slot that nobody writes, the followers that have died would pile up.
  absl::erase_if(followers_, [&](const auto& follower) {
    return follower.second.asked_at + std::chrono::seconds(30) < wanted.now;
  });
  const auto slowest = std::ranges::min_element(
      followers_, {}, [](const auto& each) { return each.second.confirmed; });
  // This is the fullest that the ring gets in a round.
  if (end_ - first_ < ring_.size() / 8) Fit(ring_.size() / 2);
  first_ = std::max(first_, slowest->second.confirmed);
  if (followers_.size() > kMaxFollowers) followers_.erase(slowest);
  return {.next_offset = next,
          .has_gap = has_gap,
          .has_more = next != end_,
          .is_pressed = end_ - from > most_kept_ / 2};
}

void ChangeNotes::Fit(size_t count) {
  const size_t size = std::min(std::bit_ceil(count), most_kept_);
  if (size == ring_.size()) return;
  first_ = end_ - std::min(end_ - first_, size);
  const std::vector<Note> old = std::exchange(ring_, std::vector<Note>(size));
  for (uint64_t offset = first_; offset < end_; ++offset)
    ring_[PlaceOf(offset)] = old[offset & (old.size() - 1)];
}

}  // namespace sherwood
