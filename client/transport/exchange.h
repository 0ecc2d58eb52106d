#pragma once

#include <functional>
#include <span>

#include "transport/channel.h"

namespace sherwood::internal {

class Followers;

// One request to one server, through all its tries.
struct Exchange {
  const Channel* channel;
  const char* method;
  // Makes the request for each try. Sending it twice must be safe.
  std::function<Rope()> request;
  // Returning UNAVAILABLE asks for another try.
  std::function<absl::Status(const Rope& reply)> on_reply;
  bool is_write = false;
  // The server may hold the request until it has the earlier ones.
  bool is_held = false;

  // A failure names the server and the cause.
  absl::Status status = absl::UnknownError("not sent");
  // Some try may have reached the server, and no answer came.
  bool unanswered = false;
  // Where its last try went: `channel`, or another follower of its shard.
  const Channel* server = nullptr;
};

// Returns the error for a reply whose arrays do not fit its request.
inline absl::Status WrongReplySize() {
  return absl::InternalError("the reply's size does not match the request");
}

// Says whether the exchanges should go to other servers. It is called now and
// then while they wait, and after a failure, with the server if that has
// answered.
using Outdated = std::function<bool(const Channel* hint)>;

// Runs the exchanges that have not yet succeeded, on all servers at once. Each
// is tried until it succeeds, fails for good or meets the deadline. Returns the
// most informative failure, which is UNAVAILABLE only if they are `outdated`.
//
// With `followers`, an exchange that fails on one follower goes to another of
// the same shard.
absl::Status RunExchanges(std::span<Exchange> exchanges,
                          SteadyClock::time_point deadline,
                          const Outdated& outdated = nullptr,
                          Followers* followers = nullptr);

}  // namespace sherwood::internal
