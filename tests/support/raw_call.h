// Single tries, past the client's own checks.

#pragma once

#include <string>

#include "client/cluster.h"
#include "core/limits.h"
#include "proto/methods.h"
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

inline uint64_t TableIdOn(const internal::Channel& channel,
                          const std::string& name) {
  v1::DescribeTableRequest request;
  request.set_name(name);
  v1::Table reply;
  Must(Decode(Must(SendRaw(channel, method::kDescribeTable, Encode(request))),
              kMaxHeadBytes, reply));
  return reply.record().id();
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
