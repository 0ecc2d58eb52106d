#pragma once

#include "core/member.h"
#include "sherwood/v1/rows.pb.h"

namespace sherwood {

inline v1::Member ToProto(const Member& member) {
  v1::Member message;
  message.set_group(member.group);
  message.set_generation(member.generation);
  message.set_size(member.size);
  message.set_worker(member.worker);
  message.set_sum(member.sums);
  return message;
}

// The result is unchecked: see Member::Check.
inline Member FromProto(const v1::Member& message) {
  return {message.group(), message.generation(), message.size(),
          message.worker(), message.sum()};
}

}  // namespace sherwood
