#pragma once

#include <span>
#include <vector>

#include "base/status.h"
#include "client/transport/exchange.h"
#include "core/limits.h"
#include "proto/wire.h"

namespace sherwood::internal {

// Sends one small request to several servers at once.
template <typename Reply>
std::vector<absl::StatusOr<Reply>> AskEach(
    Channels servers, const char* method,
    const google::protobuf::MessageLite& request,
    SteadyClock::time_point deadline, const Outdated& outdated = nullptr,
    Followers* followers = nullptr) {
  const Rope encoded = Encode(request);
  std::vector<absl::StatusOr<Reply>> replies(servers.size(), Reply());
  std::vector<Exchange> exchanges;
  exchanges.reserve(servers.size());
  for (size_t i = 0; i < servers.size(); ++i) {
    exchanges.push_back({servers[i].get(), method,
                         [&] { return Rope(encoded); },
                         [&, i](const Rope& reply) {
                           return Decode(reply, kMaxMessageBytes, *replies[i]);
                         }});
  }
  RunExchanges(exchanges, deadline, outdated, followers).IgnoreError();
  for (size_t i = 0; i < servers.size(); ++i) {
    if (!exchanges[i].status.ok()) replies[i] = exchanges[i].status;
  }
  return replies;
}

// Returns all the replies, or the first failure.
template <typename Reply>
absl::StatusOr<std::vector<Reply>> AllOf(
    std::vector<absl::StatusOr<Reply>> each) {
  std::vector<Reply> replies;
  for (absl::StatusOr<Reply>& reply : each) {
    RETURN_IF_ERROR(reply.status());
    replies.push_back(*std::move(reply));
  }
  return replies;
}

template <typename Reply>
absl::StatusOr<std::vector<Reply>> AskAll(
    Channels servers, const char* method,
    const google::protobuf::MessageLite& request,
    SteadyClock::time_point deadline, const Outdated& outdated = nullptr) {
  return AllOf(AskEach<Reply>(servers, method, request, deadline, outdated));
}

}  // namespace sherwood::internal
