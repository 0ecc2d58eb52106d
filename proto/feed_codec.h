#pragma once

#include <string>

#include "absl/status/status.h"
#include "sherwood/v1/feed.pb.h"

namespace sherwood {

inline v1::ChangesReply::Failure ToFailure(const absl::Status& status) {
  v1::ChangesReply::Failure failure;
  failure.set_code(status.raw_code());
  failure.set_message(std::string(status.message()));
  return failure;
}

// This bound keeps a request's head small.
inline constexpr size_t kMostSlotsInAFeedCall = 1024;

inline absl::Status BadFeedReply() {
  return absl::InternalError("its reply makes no sense");
}

inline absl::Status FromProto(const v1::ChangesReply::Failure& failure) {
  return {static_cast<absl::StatusCode>(failure.code()), failure.message()};
}

}  // namespace sherwood
