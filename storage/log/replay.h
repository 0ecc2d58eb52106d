#pragma once

#include <string>

#include "storage/slot/record.h"

namespace sherwood {

struct Replayed {
  uint64_t bytes = 0;
  uint64_t torn_bytes = 0;
};

// Prepares for replaying the first few of some records, at least one. Returns
// the size of the records that it has not prepared for.
using LookAhead = absl::FunctionRef<absl::StatusOr<size_t>(Decoder records)>;

// Calls `apply` for each of a segment's records, in order, once `look_ahead`
// has prepared for it.
//
// A crash can tear the last frame of the last segment, which was never
// acknowledged. That is left out. A bad frame with a good one after it is
// DATA_LOSS.
absl::StatusOr<Replayed> ReplaySegment(
    FileSystem& files, const std::string& path, bool may_be_torn,
    FindTable find, LookAhead look_ahead,
    absl::FunctionRef<absl::Status(LogRecord&)> apply);

}  // namespace sherwood
