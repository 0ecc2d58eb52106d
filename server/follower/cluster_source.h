#pragma once

#include <stop_token>

#include "server/follower/follower.h"
#include "transport/identity.h"

namespace sherwood {

// Keeps the follower's tables up to date with its training servers, until
// `stop`.
void FollowCluster(Follower& follower, const internal::Identity& identity,
                   const std::stop_token& stop);

}  // namespace sherwood
