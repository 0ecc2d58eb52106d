#pragma once

#include <vector>

#include "base/status.h"
#include "core/slot_map.h"
#include "sherwood/v1/rows.pb.h"

namespace sherwood {

inline void AddMark(v1::Marks& message, SlotMark entry) {
  message.add_slots(entry.slot);
  message.add_epochs(entry.mark.epoch);
  message.add_positions(entry.mark.position);
}

inline absl::StatusOr<std::vector<SlotMark>> FromProto(const v1::Marks& message,
                                                       uint32_t slots) {
  const int count = message.slots_size();
  if (message.epochs_size() != count || message.positions_size() != count)
    return Invalid("the marks' arrays differ in length");
  std::vector<SlotMark> marks;
  marks.reserve(count);
  for (int i = 0; i < count; ++i) {
    if (message.slots(i) >= slots)
      return Invalid("a mark names slot ", message.slots(i), " of ", slots);
    marks.push_back(
        {message.slots(i), {message.epochs(i), message.positions(i)}});
  }
  return marks;
}

}  // namespace sherwood
