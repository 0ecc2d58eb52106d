// Single tries of RPCs. This is the client's only use of gRPC.

#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "client/transport/identity.h"
#include "core/clock.h"
#include "proto/rope.h"

namespace sherwood::internal {

// A connection to one server, which is made again when it breaks. Thread-safe.
class Channel {
 public:
  explicit Channel(std::string address, const Identity& identity = {});
  ~Channel();

  // Another connection to the same server.
  std::unique_ptr<Channel> Twin() const;

  const std::string& address() const { return address_; }
  bool connected() const;

  // For an RPC that got no answer: UNAUTHENTICATED if that is because TLS is
  // set up wrongly. Once the server has answered, it is given the benefit of
  // the doubt, since someone may be renewing its certificate.
  absl::Status CheckTls(const absl::Status& failure,
                        SteadyClock::time_point deadline) const;

 private:
  friend class RpcQueue;
  struct State;

  const std::string address_;
  const std::unique_ptr<State> state_;
};

using Channels = std::span<const std::unique_ptr<Channel>>;

// RPCs in flight for one thread. That thread does gRPC's work while it waits,
// so a reply reaches it with no hand-over.
class RpcQueue {
 public:
  struct Ended {
    size_t tag;
    absl::StatusOr<Rope> reply;
    bool refused;  // The error is the server's, and it changed nothing.
  };

  RpcQueue();
  // Every RPC must have ended.
  ~RpcQueue();

  void Start(const Channel& channel, const char* method, const Rope& request,
             SteadyClock::time_point deadline, size_t tag);

  // They still end through Next.
  void CancelAll();

  // Nothing if no RPC has ended by `until`.
  std::optional<Ended> Next(SteadyClock::time_point until);

 private:
  struct State;
  const std::unique_ptr<State> state_;
};

}  // namespace sherwood::internal
