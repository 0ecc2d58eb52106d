// transport/channel.h, on the simulated network. The linker takes these, and so
// leaves out the real ones.

#include "transport/channel.h"

#include "tests/simulation/network.h"

namespace sherwood::internal {
namespace {

simulation::Duration DeadlineAt(SteadyClock::time_point time) {
  if (time == SteadyClock::time_point::max()) return simulation::kForever;
  const auto left = time - SteadyClock::now();
  return simulation::Elapsed() + std::max(left, SteadyClock::duration());
}

}  // namespace

struct Channel::State {
  const Identity identity;
  bool is_connected = false;
};

Channel::Channel(std::string address, const Identity& identity)
    : address_(std::move(address)), state_(new State{identity}) {}
Channel::~Channel() = default;

bool Channel::connected() const { return state_->is_connected; }
const Identity& Channel::identity() const { return state_->identity; }
// Or else a client would look for a TLS mistake, on the real network.
bool Channel::has_answered() const { return true; }

absl::StatusOr<Rope> Channel::AskOnStream(
    const char* method, const Rope& request,
    SteadyClock::time_point deadline) const {
  return CallOnce(*this, method, request, deadline);
}

struct RpcQueue::State {
  struct Rpc {
    std::shared_ptr<simulation::Call> call;
    simulation::Duration deadline;
  };

  std::vector<Rpc> started;
  std::deque<Ended> ended;
};

RpcQueue::RpcQueue() : state_(new State) {}
RpcQueue::~RpcQueue() = default;

void RpcQueue::Start(const Channel& channel, const char* method,
                     const Rope& request, SteadyClock::time_point deadline,
                     size_t tag) {
  const auto on_end = [this, &channel, tag](absl::StatusOr<Rope> reply,
                                            bool refused) {
    channel.state_->is_connected = reply.ok() || refused;
    state_->ended.push_back({tag, std::move(reply), refused});
    simulation::Wake(this);
  };
  state_->started.push_back(
      {simulation::Send(channel.address(), method, request, on_end),
       DeadlineAt(deadline)});
}

void RpcQueue::CancelAll() {
  for (const State::Rpc& rpc : state_->started)
    rpc.call->End(absl::CancelledError("cancelled"));
}

std::optional<RpcQueue::Ended> RpcQueue::Next(SteadyClock::time_point until) {
  const simulation::Duration give_up = DeadlineAt(until);
  while (true) {
    simulation::Duration wake = give_up;
    std::erase_if(state_->started, [&](const State::Rpc& rpc) {
      if (simulation::Elapsed() >= rpc.deadline)
        rpc.call->End(absl::DeadlineExceededError("deadline exceeded"));
      if (rpc.call->on_end) wake = std::min(wake, rpc.deadline);
      return !rpc.call->on_end;
    });
    if (!state_->ended.empty()) break;
    if (simulation::Elapsed() >= give_up) return std::nullopt;
    simulation::Wait(this, wake);
  }
  Ended ended = std::move(state_->ended.front());
  state_->ended.pop_front();
  return ended;
}

}  // namespace sherwood::internal
