#pragma once

#include <stop_token>

#include "server/follower/follower.h"
#include "storage/checkpoint/checkpoint_directory.h"

namespace sherwood {

// Keeps the follower serving the directory's pinned checkpoint, or else its
// newest good one, until `stop`, which also interrupts the directory's store.
// It only reads the directory, and looks at it about once in each `period`.
void FollowCheckpoints(Follower& follower, const CheckpointDirectory& directory,
                       const std::stop_token& stop,
                       SteadyClock::duration period = std::chrono::seconds(1));

}  // namespace sherwood
