#pragma once

// Checks that several methods make before they act on a shard.

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "proto/marks_codec.h"
#include "server/slots/shard.h"

namespace sherwood {

// Fails unless this server may make decisions for its cluster. In a fixed
// cluster only shard 0 may, and `what` tells the caller what it alone does.
inline absl::Status CheckDecides(
    const Shard& shard,
    const char* what = "creates, alters and restores tables") {
  if (shard.is_elastic() || shard.index() == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "only shard 0 ", what, ", and this is shard ", shard.index()));
}

// Fails with DATA_LOSS if the shard has lost a write that the caller has seen.
inline absl::Status CheckHasSeen(const Shard& shard, const v1::Marks& seen) {
  ASSIGN_OR_RETURN(const std::vector<SlotMark> marks,
                   FromProto(seen, shard.slot_count()));
  return shard.CheckHas(marks);
}

}  // namespace sherwood
