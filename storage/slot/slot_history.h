#pragma once

#include <algorithm>
#include <vector>

#include "core/slot_map.h"
#include "storage/file/encoding.h"
#include "storage/slot/seen_writes.h"

namespace sherwood {

// All that a slot knows besides its rows: which writes it has.
//
// Positions run on through restarts, and each *life* of the slot, from an
// opening to a restart or failover, has a new epoch. A write that an earlier
// life acknowledged past where it now ends was lost.
class SlotHistory {
 public:
  Mark end() const { return ends_.empty() ? Mark() : ends_.back(); }

  bool Has(Mark seen) const {
    return seen.epoch == 0 ||
           std::any_of(ends_.rbegin(), ends_.rend(), [&](Mark end) {
             return end.epoch == seen.epoch && end.position >= seen.position;
           });
  }

  void Advance(Mark mark) {
    if (end().epoch == mark.epoch) ends_.pop_back();
    if (ends_.size() == kMostLives) ends_.erase(ends_.begin());
    ends_.push_back(mark);
  }

  void Encode(Encoder& out) const {
    out.PutCount(ends_.size());
    for (const Mark end : ends_) {
      out.Put(end.epoch);
      out.Put(end.position);
    }
    seen_writes.Encode(out);
  }

  static SlotHistory Decode(Decoder& in) {
    SlotHistory history;
    history.ends_.resize(in.GetCount(sizeof(Mark)));
    for (Mark& end : history.ends_) {
      end = {in.Get<uint64_t>(), in.Get<uint64_t>()};
      in.Require(end.epoch != 0);
    }
    history.seen_writes = SeenWrites::Decode(in);
    return history;
  }

  SeenWrites seen_writes;

 private:
  static constexpr size_t kMostLives = 256;

  std::vector<Mark> ends_;  // Where each life ended, this one last.
};

}  // namespace sherwood
