#include "client/transport/exchange.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "base/random_id.h"
#include "base/status.h"
#include "client/transport/followers.h"
#include "client/transport/fork_guard.h"
#include "client/transport/interruption.h"
#include "client/transport/tls_probe.h"
#include "proto/methods.h"

namespace sherwood::internal {
namespace {

using std::chrono::microseconds;

// This is enough to keep a server's cores busy, and a bound on what a call
// holds there.
constexpr int kMostInFlight = 4;
constexpr microseconds kFirstLook{100'000};
constexpr microseconds kFirstBackoff{5'000};
constexpr microseconds kLongestBackoff{500'000};

// Returns whether the status is one of gRPC's for a connection that broke, or a
// server that shed load.
bool IsTransient(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsResourceExhausted(status) ||
         absl::IsCancelled(status) || absl::IsInternal(status) ||
         absl::IsUnknown(status) || absl::IsDeadlineExceeded(status);
}

// Returns UNAUTHENTICATED if an RPC got no answer because TLS is set up
// wrongly. Once the server has answered, it is given the benefit of the doubt,
// since someone may be renewing its certificate.
absl::Status CheckTls(const Channel& channel, const absl::Status& failure,
                      SteadyClock::time_point deadline) {
  constexpr auto kLongestProbe = std::chrono::seconds(2);
  // After these two there was no handshake, and a probe would only wait.
  if (channel.has_answered() || !absl::IsUnavailable(failure) ||
      absl::StrContains(failure.message(), "DNS resolution failed") ||
      absl::StrContains(failure.message(), "Failed to connect to remote host"))
    return absl::OkStatus();
  return ProbeTls(channel.address(), channel.identity(),
                  std::min(deadline, SteadyClock::now() + kLongestProbe));
}

class Dispatcher {
 public:
  Dispatcher(std::span<Exchange> exchanges, SteadyClock::time_point deadline,
             const Outdated& outdated, Followers* followers)
      : exchanges_(exchanges),
        outdated_(outdated),
        followers_(followers),
        deadline_(deadline) {
    if (outdated || followers != nullptr) next_look_ = started_ + kFirstLook;
    for (size_t i = 0; i < exchanges.size(); ++i) {
      if (exchanges[i].status.ok()) continue;
      const Channel* channel = exchanges[i].channel;
      lines_.try_emplace(channel, Line{channel})
          .first->second.waiting.insert(i);
    }
  }

  void Run() {
    while (true) {
      const auto now = SteadyClock::now();
      if (ended_.ok() && Interruption::Asked(now))
        End(absl::CancelledError("interrupted"), now);
      if (ended_.ok() && now >= next_look_ && now < deadline_) Look(now);
      auto wake = ended_.ok() && now < deadline_
                      ? std::min(Interruption::NextLook(), next_look_)
                      : SteadyClock::time_point::max();
      bool busy = false;
      for (auto& [channel, line] : lines_) {
        if (now >= deadline_ && line.in_flight == 0) GiveUp(line);
        if (now >= line.not_before && now < deadline_) StartSome(line);
        if (!line.waiting.empty() &&
            (line.in_flight == 0 || now < line.not_before))
          wake = std::min(
              {wake, line.not_before, line.in_flight == 0 ? deadline_ : wake});
        busy |= line.in_flight > 0 || !line.waiting.empty();
      }
      if (!busy) return;
      if (const auto ended = queue_.Next(wake)) Finish(*ended);
    }
  }

 private:
  // One server's exchanges.
  struct Line {
    const Channel* server;  // Another follower may take the first one's place.
    std::set<size_t> waiting;  // The first goes first.
    int in_flight = 0;
    bool probing = false;
    microseconds backoff{0};
    SteadyClock::time_point not_before;
    std::string last_error = "it did not answer";
    // The followers that have failed it since it last paused, and whether one
    // of them has said that a later try may work.
    std::vector<const Channel*> tried;
    bool has_hope = false;
  };

  // Orders the lines by address, so that the order of requests does not depend
  // on where channels lie in memory.
  struct ByAddress {
    bool operator()(const Channel* a, const Channel* b) const {
      return std::tie(a->address(), a) < std::tie(b->address(), b);
    }
  };

  void StartSome(Line& line) {
    const Channel& channel = *line.server;
    while (!line.waiting.empty() && !line.probing) {
      const size_t index = *line.waiting.begin();
      Exchange& exchange = exchanges_[index];
      // A server that is in trouble gets one request at a time, unless that one
      // might be waiting for this.
      const bool gently = line.backoff.count() > 0 && !exchange.is_held;
      if (line.in_flight >= (gently ? 1 : kMostInFlight)) return;
      // gRPC does not say whether a failed call was ever sent. Connecting with
      // a harmless one lets us promise that a write to a dead server was not.
      line.probing = exchange.is_write && !channel.connected();
      if (line.probing && line.in_flight > 0) {
        line.probing = false;
        return;
      }
      line.waiting.erase(index);
      ++line.in_flight;
      exchange.server = &channel;
      queue_.Start(channel, line.probing ? method::kGetServer : exchange.method,
                   line.probing ? Rope() : exchange.request(), deadline_,
                   index);
    }
  }

  void Finish(const RpcQueue::Ended& ended) {
    Exchange& exchange = exchanges_[ended.tag];
    Line& line = lines_[exchange.channel];
    --line.in_flight;
    const bool was_probe = std::exchange(line.probing, false);
    const bool was_recalled =
        recalled_.erase(ended.tag) > 0 && !ended.reply.ok();
    if (ended.unsent || was_recalled || (was_probe && ended.reply.ok())) {
      line.waiting.insert(ended.tag);
      return;
    }

    const bool answered = ended.reply.ok() || ended.refused;
    absl::Status status = ended.reply.ok() ? exchange.on_reply(*ended.reply)
                                           : ended.reply.status();
    if (!was_probe && !answered) exchange.unanswered = true;
    if (followers_ != nullptr && !status.ok() && ended_.ok() &&
        TryAnother(exchange, line, answered, status)) {
      line.waiting.insert(ended.tag);
      return;
    }
    if (!answered) {
      const absl::Status tls = CheckTls(*exchange.server, status, deadline_);
      if (!tls.ok()) status = tls;
    }
    if (answered ? !absl::IsUnavailable(status) : !IsTransient(status)) {
      exchange.status = Within(exchange.server->address(), status);
      line.backoff = {};
      return;
    }
    if (!absl::IsDeadlineExceeded(status))
      line.last_error = std::string(status.message());
    line.waiting.insert(ended.tag);
    if (outdated_) next_look_ = {};
    if (answered) hint_ = exchange.channel;
    line.backoff = std::clamp(2 * line.backoff, kFirstBackoff, kLongestBackoff);
    line.not_before = SteadyClock::now() + line.backoff / 2 +
                      microseconds(RandomId() % (line.backoff.count() / 2));
  }

  // Returns whether the exchange is to go to another follower at once. If not,
  // a table that one lacks and another is loading makes `failure` UNAVAILABLE.
  bool TryAnother(const Exchange& exchange, Line& line, bool answered,
                  absl::Status& failure) {
    if (SteadyClock::now() >= deadline_) return false;
    if (!answered) {
      followers_->NoteSilent(exchange.server);
    } else if (absl::IsUnavailable(failure)) {
      line.has_hope = true;
    } else if (!absl::IsNotFound(failure)) {
      return false;
    }
    if (exchange.server != line.server) return true;
    line.tried.push_back(line.server);
    if (const Channel* other = followers_->InsteadOf(line.tried)) {
      line.server = other;
      return true;
    }
    line.tried.clear();
    if (std::exchange(line.has_hope, false) && absl::IsNotFound(failure))
      failure = absl::UnavailableError(failure.message());
    return false;
  }

  // Takes exchanges away from followers that have fallen silent. The queue can
  // only cancel all its RPCs, so the rest are sent again too.
  void LeaveUnreadyFollowers() {
    bool must_recall = false;
    for (auto& [channel, line] : lines_) {
      if (followers_->IsReady(line.server)) continue;
      const Channel* other = followers_->InsteadOf({&line.server, 1});
      if (other == nullptr) continue;
      line.server = other;
      line.not_before = {};
      must_recall |= line.in_flight > 0;
    }
    if (!must_recall) return;
    for (size_t i = 0; i < exchanges_.size(); ++i) recalled_.insert(i);
    queue_.CancelAll();
  }

  void Look(SteadyClock::time_point now) {
    if (followers_ != nullptr) LeaveUnreadyFollowers();
    if (outdated_ && outdated_(std::exchange(hint_, nullptr)))
      End(absl::UnavailableError("the cluster has changed"), now);
    next_look_ = SteadyClock::now() +
                 std::clamp<SteadyClock::duration>((now - started_) / 8,
                                                   kFirstLook, kLongestBackoff);
  }

  void End(absl::Status why, SteadyClock::time_point now) {
    ended_ = std::move(why);
    deadline_ = now;
    queue_.CancelAll();
  }

  void GiveUp(Line& line) {
    for (const size_t index : line.waiting) {
      Exchange& exchange = exchanges_[index];
      exchange.status = Within(
          line.server->address(),
          !ended_.ok()
              ? ended_
              : absl::DeadlineExceededError("timed out: " + line.last_error));
    }
    line.waiting.clear();
  }

  const std::span<Exchange> exchanges_;
  const Outdated& outdated_;
  Followers* const followers_;
  const SteadyClock::time_point started_ = SteadyClock::now();
  SteadyClock::time_point deadline_;
  SteadyClock::time_point next_look_ = SteadyClock::time_point::max();
  const Channel* hint_ = nullptr;
  absl::Status ended_;  // Why the run has ended early, or OK.
  std::map<const Channel*, Line, ByAddress> lines_;
  std::set<size_t> recalled_;  // Their next failure does not count.
  RpcQueue queue_;
};

}  // namespace

absl::Status RunExchanges(std::span<Exchange> exchanges,
                          SteadyClock::time_point deadline,
                          const Outdated& outdated, Followers* followers) {
  if (const absl::Status forked = CheckNotForked(); !forked.ok()) {
    for (Exchange& exchange : exchanges) {
      if (!exchange.status.ok()) exchange.status = forked;
    }
    return forked;
  }
  Dispatcher(exchanges, deadline, outdated, followers).Run();
  absl::Status failure;
  for (const Exchange& exchange : exchanges) {
    if (absl::IsDataLoss(exchange.status)) return exchange.status;
    failure.Update(exchange.status);
  }
  return failure;
}

}  // namespace sherwood::internal
