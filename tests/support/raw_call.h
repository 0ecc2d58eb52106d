// Single tries, past the client's own checks.

#pragma once

#include <string>

#include "client/cluster.h"
#include "proto/wire.h"
#include "tests/support/status_matchers.h"

namespace sherwood {

inline absl::StatusOr<Rope> SendRaw(const internal::Channel& channel,
                                    const char* method, const Rope& request) {
  internal::RpcQueue queue;
  queue.Start(channel, method, request,
              SteadyClock::now() + std::chrono::minutes(1), 0);
  const auto ended = queue.Next(SteadyClock::time_point::max());
  return ended ? ended->reply : absl::UnknownError("no reply");
}

// On a connection of its own.
inline absl::Status SendRaw(const std::string& server,
                            const std::string& method,
                            const google::protobuf::MessageLite& request,
                            const Credentials& credentials = {}) {
  const auto channels =
      Must(internal::OpenChannels(server, {.credentials = credentials}));
  return SendRaw(*channels[0], method.c_str(), Encode(request)).status();
}

}  // namespace sherwood
