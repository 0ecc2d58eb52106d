#include "storage/slot/change_notes.h"

#include <algorithm>

#include "core/limits.h"
#include "core/random_id.h"

namespace sherwood {

ChangeNotes::ChangeNotes() : first_(RandomId() / 2 + 1) {}

void ChangeNotes::Add(std::span<const TableWrite> tables,
                      const SlotBatch& batch) {
  for (size_t i = 0; i < batch.keys.size(); ++i) {
    StoredTable& table = *tables[batch.tables[i]].table;
    if (table.followed()) notes_.push_back({table.id(), batch.keys[i]});
  }
  if (notes_.size() <= most_kept_) return;
  // A few more go than must, so that most writes skip this.
  DropBefore(end() - most_kept_ + most_kept_ / 16);
  absl::erase_if(followers_, [&](const auto& follower) {
    return follower.second.sent < first_;
  });
}

ChangeNotes::Taken ChangeNotes::Take(const Wanted& wanted) {
  most_kept_ = wanted.most_kept;
  const bool has_gap = wanted.offset < first_ || wanted.offset > end();
  const uint64_t from = has_gap ? end() : wanted.offset;
  const auto rest = std::find_if_not(
      notes_.begin() + static_cast<ptrdiff_t>(from - first_), notes_.end(),
      wanted.take);
  const Taken taken = {first_ + (rest - notes_.begin()), has_gap,
                       rest != notes_.end(), end() - from > most_kept_ / 2};

  followers_[wanted.follower] = {from, taken.next_offset};
  const auto slowest = std::ranges::min_element(
      followers_, {}, [](const auto& each) { return each.second.confirmed; });
  DropBefore(slowest->second.confirmed);
  // In a slot that nobody writes, the followers that have died would pile up.
  if (followers_.size() > kMaxFollowers) followers_.erase(slowest);
  return taken;
}

void ChangeNotes::DropBefore(uint64_t offset) {
  if (offset <= first_) return;
  notes_.erase(notes_.begin(),
               notes_.begin() + static_cast<ptrdiff_t>(offset - first_));
  first_ = offset;
}

}  // namespace sherwood
