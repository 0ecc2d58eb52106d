// Connections to servers, and single attempts at RPCs on them. Every RPC goes
// through here, and retries are left to the callers.

#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "proto/rope.h"
#include "transport/identity.h"

namespace sherwood::internal {

// A connection to one server, which is made again when it breaks, when the
// server asks, or when the server's name has moved to another address. If the
// identity allows it, pulls and writes to a server on this host go by lanes of
// shared memory. Thread-safe.
class Channel {
 public:
  explicit Channel(std::string address, const Identity& identity = {});
  ~Channel();

  const std::string& address() const { return address_; }
  bool connected() const;

  const Identity& identity() const;
  bool has_answered() const;

  // Opens a stream, sends one message, and keeps its own side open until it has
  // one back.
  absl::StatusOr<Rope> AskOnStream(const char* method, const Rope& request,
                                   SteadyClock::time_point deadline) const;

 private:
  friend class RpcQueue;
  struct State;

  const std::string address_;
  const std::unique_ptr<State> state_;
};

using Channels = std::span<const std::shared_ptr<Channel>>;

// RPCs in flight for one thread. That thread does gRPC's work while it waits,
// so a reply reaches it with no hand-over.
class RpcQueue {
 public:
  struct Ended {
    size_t tag;
    absl::StatusOr<Rope> reply;  // It may hold a lane, so release it soon.
    bool refused;         // The server refused the call, and changed nothing.
    bool unsent = false;  // The try never left, and another may follow at once.
  };

  RpcQueue();
  // Every RPC must have ended by now.
  ~RpcQueue();

  void Start(const Channel& channel, const char* method, const Rope& request,
             SteadyClock::time_point deadline, size_t tag);

  // Cancels every RPC. Each still ends through Next.
  void CancelAll();

  // Returns an RPC that has ended, or nothing if none has ended by `until`.
  std::optional<Ended> Next(SteadyClock::time_point until);

 private:
  struct State;
  const std::unique_ptr<State> state_;
};

// Makes one attempt at an RPC, and waits for it.
inline absl::StatusOr<Rope> CallOnce(const Channel& channel, const char* method,
                                     const Rope& request,
                                     SteadyClock::time_point deadline,
                                     const std::stop_token& stop = {}) {
  RpcQueue queue;
  queue.Start(channel, method, request, deadline, 0);
  while (true) {
    if (auto ended =
            queue.Next(SteadyClock::now() + std::chrono::milliseconds(20)))
      return std::move(ended->reply);
    if (stop.stop_requested()) queue.CancelAll();
  }
}

}  // namespace sherwood::internal
