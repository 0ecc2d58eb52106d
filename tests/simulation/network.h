// Calls between simulated machines. channel.cc puts Channel and RpcQueue on it.

#pragma once

#include <deque>
#include <list>
#include <map>
#include <memory>

#include "server/rpc/service.h"
#include "tests/simulation/scheduler.h"

namespace sherwood::simulation {

// Something that is wrong with the network, for as long as the object exists.
class NetworkFault {
 public:
  enum Kind : uint8_t {
    kRefuses,  // Calls fail at once.
    kDropsRequests,
    kDropsReplies,
    kLossy,  // Some messages are lost, and break their calls.
    kSlow,   // Some are seconds late, and arrive even if the caller gave up.
  };
  using Affects =
      std::function<bool(const Machine& caller, const Machine& callee)>;

  NetworkFault(Kind kind, Affects affects);
  NetworkFault(const NetworkFault&) = delete;
  ~NetworkFault();

  static bool Strikes(Kind kind, const Machine& caller, const Machine& callee);

 private:
  const Kind kind_;
  const Affects affects_;
};

// One try of an RPC.
struct Call {
  // `refused` is as in RpcQueue.
  using OnEnd = std::function<void(absl::StatusOr<Rope> reply, bool refused)>;

  // Only the first counts.
  void End(absl::StatusOr<Rope> reply, bool refused = false);

  const Machine& caller;
  const std::string address;
  const std::string method;
  const Rope request;
  OnEnd on_end;  // It must not wait.
};

std::shared_ptr<Call> Send(const std::string& address, const char* method,
                           const Rope& request, Call::OnEnd on_end);

std::string AddressOf(const Machine& machine);

// What RpcServer is to a real server. It serves at its machine's address.
class Listener {
 public:
  Listener(Process& process, std::vector<HostedService> services);
  Listener(const Listener&) = delete;
  // Waits for the handlers that are running.
  ~Listener();

  // For when the process has died. Its callers hear so, unless its machine has
  // died too.
  void Vanish(bool silently);

  void Deliver(const std::shared_ptr<Call>& call);

 private:
  struct Hosted {
    Service service;
    std::deque<std::shared_ptr<Call>> queue;
  };

  void Work(Hosted& hosted);

  Process& process_;
  std::list<Hosted> hosted_;
  std::vector<Fiber*> threads_;
  std::deque<std::weak_ptr<Call>> calls_;
  bool is_closed_ = false;
};

}  // namespace sherwood::simulation
