#pragma once

#include "storage/checkpoint/checkpoint.h"

namespace sherwood {

// Makes an increment a full checkpoint, with the same name and id, so that it
// no longer needs its bases and later increments still build on it. Returns its
// manifest. A failure leaves the checkpoint unchanged. Folding keeps about
// `most_keys` in memory.
absl::StatusOr<Manifest> Fold(Checkpoint& checkpoint,
                              Checkpoint::OnRead on_read,
                              uint64_t most_keys = 1 << 24);

}  // namespace sherwood
