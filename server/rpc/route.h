// What a call passes through on its way to a handler, whatever its transport.

#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/access/access.h"
#include "server/rpc/rpc_metrics.h"
#include "server/rpc/service.h"

namespace sherwood {

// Returns the role of an authorization header, which is at least a reader's.
inline absl::StatusOr<Role> Authenticate(const Access& access,
                                         RpcMetrics& metrics,
                                         std::string_view header) {
  const Role role = access.RoleOf(header);
  if (role != Role::kNone) return role;
  metrics.CountUnauthenticated();
  return absl::UnauthenticatedError(
      header.empty() ? "the server needs a token: set SHERWOOD_TOKEN_FILE"
                     : "the server does not know this token");
}

// Whether a call that ended with this error has changed nothing.
inline bool IsRefusal(const absl::Status& error) {
  return !absl::IsUnknown(error);
}

// A Route is a method with its counters.
struct Route {
  // The caller has been authenticated.
  absl::Status Admit(Role role) const {
    return method.needs == Role::kWriter && role != Role::kWriter
               ? absl::PermissionDeniedError("the token is read-only")
               : absl::OkStatus();
  }

  size_t MostReplyBytes(const Rope& request) const {
    return method.reply_bytes ? method.reply_bytes(request) : 0;
  }

  void Count(SteadyClock::time_point arrived, size_t received_bytes,
             const absl::StatusOr<Rope>& reply) const {
    metrics.CountCall(SteadyClock::now() - arrived, received_bytes,
                      reply.ok() ? reply->size() : 0);
    if (!reply.ok()) metrics.CountError(reply.status().code());
  }

  Method method;
  RpcMetrics::Method metrics;
};

}  // namespace sherwood
