#pragma once

#include "base/status.h"
#include "core/limits.h"
#include "proto/wire.h"
#include "server/rpc/service.h"

namespace sherwood {

template <typename Request>
inline constexpr size_t kMaxBytesOf = kMaxHeadBytes;

// Returns the handler of a method whose messages are small, and which answers
// before it returns.
template <typename Context, typename Request, typename Reply, typename... More>
Handler HandlerFor(Context& context,
                   absl::StatusOr<Reply> (*function)(Context&, const Request&,
                                                     More&...),
                   More&... more) {
  return [&context, function, &more...](const Rope& message,
                                        const Respond& respond) {
    respond([&]() -> absl::StatusOr<Rope> {
      Request request;
      RETURN_IF_ERROR(Decode(message, kMaxBytesOf<Request>, request));
      ASSIGN_OR_RETURN(const Reply reply, function(context, request, more...));
      return Encode(reply);
    }());
  };
}

// Like HandlerFor, but if `context` is null the handler fails with `otherwise`.
template <typename Context, typename Function>
Handler HandlerIf(Context* context, Function* function, const char* otherwise) {
  if (context != nullptr) return HandlerFor(*context, function);
  return [otherwise](const Rope&, const Respond& respond) {
    respond(absl::FailedPreconditionError(otherwise));
  };
}

}  // namespace sherwood
