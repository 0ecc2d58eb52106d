#include "server/follower/source_link.h"

#include <algorithm>

#include "base/status.h"
#include "proto/methods.h"
#include "proto/wire.h"

namespace sherwood {

void SourceLink::Assign(std::vector<uint32_t> slots) {
  if (slots == slots_) return;
  slots_ = std::move(slots);
  is_outdated_ = true;
  walker_.Restart();
  round_ = {};
  next_round_ = {};
  may_walk_ = false;
}

void SourceLink::Ask(internal::RpcQueue& queue, size_t tag) {
  if (is_busy()) return;
  const auto now = SteadyClock::now();
  const auto start = [&](const char* method, const auto& request) {
    // No other link waits for this one, so it can allow for a slow network.
    constexpr std::chrono::seconds kPatience{10};
    method_ = method;
    asked_at_ = now;
    is_outdated_ = false;
    queue.Start(channel_, method, Encode(request), now + kPatience, tag);
  };
  if (!greeted_at_ || now >= *greeted_at_ + greeting_lasts_) {
    v1::GetServerRequest request;
    request.set_is_idle(true);
    return start(method::kGetServer, request);
  }
  if (round_.slots.empty() && now >= next_round_) round_ = {slots_, now};
  if (!round_.slots.empty())
    return start(method::kGetChanges, reader_.Plan(round_.slots));
  const v1::WalkRequest* walk = may_walk_ ? walker_.Plan(slots_) : nullptr;
  may_walk_ = walk != nullptr;
  if (may_walk_) start(method::kWalk, *walk);
}

bool SourceLink::Receive(const absl::StatusOr<Rope>& reply) {
  const std::string_view method = std::exchange(method_, nullptr);
  if (method == method::kGetServer) {
    ReceiveGreeting(reply);
    return true;
  }
  if (is_outdated_) return false;
  method == method::kWalk ? ReceiveWalk(reply) : ReceiveChanges(reply);
  return false;
}

void SourceLink::ReceiveGreeting(const absl::StatusOr<Rope>& reply) {
  greeted_at_ = SteadyClock::now();
  const absl::Status status =
      reply.ok() ? Decode(*reply, kMaxMessageBytes, greeting_.emplace())
                 : reply.status();
  if (!status.ok()) greeting_.reset();
  if (!status.ok() || !has_slots()) trouble_ = status;
}

void SourceLink::ReceiveChanges(const absl::StatusOr<Rope>& reply) {
  const absl::StatusOr<ChangeReader::Outcome> outcome =
      reply.ok() ? reader_.Receive(*reply, asked_at_) : reply.status();
  may_walk_ = outcome.ok();
  if (!outcome.ok()) {
    round_.trouble = outcome.status();
    return EndRound();
  }
  round_.trouble.Update(outcome->trouble);
  round_.is_urgent |= outcome->is_urgent;
  round_.slots = round_.slots.subspan(outcome->done_slots);
  if (round_.slots.empty()) EndRound();
}

void SourceLink::EndRound() {
  round_.slots = {};
  trouble_ = round_.trouble;
  period_ = std::clamp<SteadyClock::duration>(
      round_.is_urgent ? period_ / 2 : period_ * 9 / 8, kShortestPeriod,
      kPeriod);
  next_round_ = round_.began + period_;
  // However long rounds take, walks get a third of the time.
  const auto now = SteadyClock::now();
  if (may_walk_ && walker_.Plan(slots_) != nullptr)
    next_round_ =
        std::max(next_round_, now + (now - round_.began) / 2 + kShortestPeriod);
}

void SourceLink::ReceiveWalk(const absl::StatusOr<Rope>& reply) {
  const absl::Status status =
      reply.ok() ? walker_.Receive(*reply) : reply.status();
  if (status.ok()) return;
  if (absl::IsAborted(status)) walker_.Restart();
  trouble_ = status;
  may_walk_ = false;
}

absl::Status SourceLink::Trouble() const {
  constexpr std::chrono::seconds kLate{1};
  if (trouble_.ok() && is_busy() && SteadyClock::now() > asked_at_ + kLate)
    return absl::UnavailableError(address() + " does not answer");
  if (absl::IsUnauthenticated(trouble_))
    return absl::UnauthenticatedError(
        address() +
        " takes only one of its own tokens, from --follow-token-file");
  return Within(address(), trouble_);
}

}  // namespace sherwood
