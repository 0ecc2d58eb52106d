#include "client/transport/exchange.h"

#include <algorithm>
#include <map>
#include <set>

#include "client/transport/fork_guard.h"
#include "client/transport/interruption.h"
#include "core/random_id.h"
#include "core/status.h"
#include "proto/methods.h"

namespace sherwood::internal {
namespace {

using std::chrono::microseconds;

// Enough to keep a server's cores busy, and a bound on what a call holds there.
constexpr int kMostInFlight = 4;
constexpr microseconds kFirstBackoff{5'000};
constexpr microseconds kLongestBackoff{500'000};

// How gRPC reports a connection that broke, or a server that shed load.
bool IsTransient(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsResourceExhausted(status) ||
         absl::IsCancelled(status) || absl::IsInternal(status) ||
         absl::IsUnknown(status) || absl::IsDeadlineExceeded(status);
}

class Dispatcher {
 public:
  Dispatcher(std::span<Exchange> exchanges, SteadyClock::time_point deadline)
      : exchanges_(exchanges), deadline_(deadline) {
    for (size_t i = 0; i < exchanges.size(); ++i) {
      if (!exchanges[i].status.ok())
        lines_[exchanges[i].channel].waiting.insert(i);
    }
  }

  void Run() {
    while (true) {
      const auto now = SteadyClock::now();
      if (!interrupted_ && Interruption::Asked(now)) Interrupt(now);
      auto wake = interrupted_ ? SteadyClock::time_point::max()
                               : Interruption::NextLook();
      bool busy = false;
      for (auto& [channel, line] : lines_) {
        if (now >= deadline_ && line.in_flight == 0) GiveUp(line);
        if (now >= line.not_before && now < deadline_)
          StartSome(*channel, line);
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
    std::set<size_t> waiting;  // The first goes first.
    int in_flight = 0;
    bool probing = false;
    microseconds backoff{0};
    SteadyClock::time_point not_before;
    std::string last_error = "it did not answer";
  };

  void StartSome(const Channel& channel, Line& line) {
    while (!line.waiting.empty() && !line.probing) {
      const size_t index = *line.waiting.begin();
      const Exchange& exchange = exchanges_[index];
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
    if (was_probe && ended.reply.ok()) {
      line.waiting.insert(ended.tag);
      return;
    }

    const bool answered = ended.reply.ok() || ended.refused;
    absl::Status status = ended.reply.ok() ? exchange.on_reply(*ended.reply)
                                           : ended.reply.status();
    if (!was_probe && !answered) exchange.unanswered = true;
    if (!answered) {
      const absl::Status tls = exchange.channel->CheckTls(status, deadline_);
      if (!tls.ok()) status = tls;
    }
    if (answered ? !absl::IsUnavailable(status) : !IsTransient(status)) {
      exchange.status = Within(exchange.channel->address(), status);
      line.backoff = {};
      return;
    }
    if (!absl::IsDeadlineExceeded(status))
      line.last_error = std::string(status.message());
    line.waiting.insert(ended.tag);
    line.backoff = std::clamp(2 * line.backoff, kFirstBackoff, kLongestBackoff);
    line.not_before = SteadyClock::now() + line.backoff / 2 +
                      microseconds(RandomId() % (line.backoff.count() / 2));
  }

  void Interrupt(SteadyClock::time_point now) {
    interrupted_ = true;
    deadline_ = now;
    queue_.CancelAll();
  }

  void GiveUp(Line& line) {
    for (const size_t index : line.waiting) {
      Exchange& exchange = exchanges_[index];
      exchange.status = Within(
          exchange.channel->address(),
          interrupted_
              ? absl::CancelledError("interrupted")
              : absl::DeadlineExceededError("timed out: " + line.last_error));
    }
    line.waiting.clear();
  }

  const std::span<Exchange> exchanges_;
  SteadyClock::time_point deadline_;
  bool interrupted_ = false;
  std::map<const Channel*, Line> lines_;
  RpcQueue queue_;
};

}  // namespace

absl::Status RunExchanges(std::span<Exchange> exchanges,
                          SteadyClock::time_point deadline) {
  if (const absl::Status forked = CheckNotForked(); !forked.ok()) {
    for (Exchange& exchange : exchanges) {
      if (!exchange.status.ok()) exchange.status = forked;
    }
    return forked;
  }
  Dispatcher(exchanges, deadline).Run();
  absl::Status failure;
  for (const Exchange& exchange : exchanges) {
    if (absl::IsDataLoss(exchange.status)) return exchange.status;
    failure.Update(exchange.status);
  }
  return failure;
}

}  // namespace sherwood::internal
