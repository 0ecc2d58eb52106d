#include "tests/simulation/network.h"

#include <algorithm>

#include "core/limits.h"

namespace sherwood::simulation {
namespace {

using namespace std::chrono_literals;

// As long as gRPC's pings take to find that a connection has gone silent.
constexpr Duration kKeepalive = 25s;

std::vector<const NetworkFault*> faults;
std::map<std::string, const Machine*> machines;  // By address.
std::map<std::string, Listener*> listeners;

Rope CopyOf(const Rope& message) {
  const auto bytes = std::make_shared<std::vector<std::byte>>(message.size());
  RopeReader(message).Read(bytes->data(), bytes->size());
  Rope copy;
  copy.Append(std::span(*bytes), bytes);
  return copy;
}

void BreakAfter(const std::shared_ptr<Call>& call, Duration delay) {
  After(delay,
        [call] { call->End(absl::UnavailableError("the connection failed")); });
}

// Carries a request or a reply, unless something is in its way.
void Carry(const std::shared_ptr<Call>& call, NetworkFault::Kind drops,
           std::function<void()> arrive) {
  const auto callee = machines.find(call->address);
  const auto strikes = [&](NetworkFault::Kind kind) {
    return NetworkFault::Strikes(kind, call->caller, *callee->second);
  };
  if (callee == machines.end() || strikes(NetworkFault::kRefuses))
    return BreakAfter(call, 1ms);
  if (strikes(drops)) return BreakAfter(call, Between(1s, kKeepalive));
  if (strikes(NetworkFault::kLossy) && OneIn(6))
    return BreakAfter(call, Between(0s, 300ms));
  After(strikes(NetworkFault::kSlow) && OneIn(8) ? Between(0s, 6s)
                                                 : Between(50us, 1ms),
        std::move(arrive));
}

void Answer(const std::shared_ptr<Call>& call,
            const absl::StatusOr<Rope>& reply) {
  if (reply.ok() && reply->size() > kMaxMessageBytes)
    Fail("a reply to " + call->method + " does not fit a message");
  const absl::StatusOr<Rope> sent = reply.ok() ? CopyOf(*reply) : reply;
  Carry(call, NetworkFault::kDropsReplies, [call, sent] {
    call->End(sent, !sent.ok() && !absl::IsUnknown(sent.status()));
  });
}

}  // namespace

NetworkFault::NetworkFault(Kind kind, Affects affects)
    : kind_(kind), affects_(std::move(affects)) {
  faults.push_back(this);
}

NetworkFault::~NetworkFault() { std::erase(faults, this); }

bool NetworkFault::Strikes(Kind kind, const Machine& caller,
                           const Machine& callee) {
  return &caller != &callee &&
         std::ranges::any_of(faults, [&](const NetworkFault* fault) {
           return fault->kind_ == kind && fault->affects_(caller, callee);
         });
}

void Call::End(absl::StatusOr<Rope> reply, bool refused) {
  if (on_end) std::exchange(on_end, nullptr)(std::move(reply), refused);
}

std::shared_ptr<Call> Send(const std::string& address, const char* method,
                           const Rope& request, Call::OnEnd on_end) {
  if (request.size() > kMaxMessageBytes)
    Fail(std::string("a request to ") + method + " does not fit a message");
  auto call =
      std::make_shared<Call>(Call{CurrentProcess().machine, address, method,
                                  CopyOf(request), std::move(on_end)});
  Carry(call, NetworkFault::kDropsRequests, [call] {
    Listener* listener = listeners[call->address];
    listener != nullptr ? listener->Deliver(call) : BreakAfter(call, 1ms);
  });
  return call;
}

std::string AddressOf(const Machine& machine) { return machine.name + ":7440"; }

Listener::Listener(Process& process, std::vector<HostedService> services)
    : process_(process) {
  for (auto& [service, threads] : services) {
    Hosted& hosted = hosted_.emplace_back(Hosted{std::move(service)});
    for (unsigned i = 0; i < threads; ++i)
      threads_.push_back(Spawn(process, [this, &hosted] { Work(hosted); }));
  }
  machines[AddressOf(process.machine)] = &process.machine;
  listeners[AddressOf(process.machine)] = this;
}

Listener::~Listener() {
  Vanish(/*silently=*/false);
  for (const Hosted& hosted : hosted_) Wake(&hosted);
  for (Fiber* thread : threads_) Join(thread);
}

void Listener::Vanish(bool silently) {
  if (std::exchange(is_closed_, true)) return;
  listeners[AddressOf(process_.machine)] = nullptr;
  for (const std::weak_ptr<Call>& known : calls_) {
    if (const std::shared_ptr<Call> call = known.lock())
      BreakAfter(call, silently ? Between(1s, kKeepalive) : 2ms);
  }
}

void Listener::Deliver(const std::shared_ptr<Call>& call) {
  while (!calls_.empty() && calls_.front().expired()) calls_.pop_front();
  calls_.push_back(call);
  for (Hosted& hosted : hosted_) {
    if (!hosted.service.contains(call->method)) continue;
    hosted.queue.push_back(call);
    return Wake(&hosted, 1);
  }
  Fail("nothing serves " + call->method);
}

void Listener::Work(Hosted& hosted) {
  while (!is_closed_) {
    if (hosted.queue.empty()) {
      Wait(&hosted);
      continue;
    }
    const std::shared_ptr<Call> call = hosted.queue.front();
    hosted.queue.pop_front();
    hosted.service.at(call->method)
        .handler(call->request, std::bind_front(Answer, call));
  }
}

}  // namespace sherwood::simulation
