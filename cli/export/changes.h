#pragma once

#include "sherwood/checkpoint.h"
#include "storage/checkpoint/checkpoint.h"

namespace sherwood::cli {

// Visits, once each, the rows of `table` that `increment` has changed and the
// keys that it has erased. Those may include keys that came after `base`.
//
// The base is read only for what the increment does not say itself: which rows
// differ in the slots that it has whole, and whether its waiting keys had rows.
absl::Status ReadChanges(Checkpoint& increment, Checkpoint& base,
                         const Manifest::Table& table, VisitChunk visit,
                         const OnProgress& on_progress);

}  // namespace sherwood::cli
