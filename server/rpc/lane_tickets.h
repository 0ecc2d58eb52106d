#pragma once

#include <openssl/crypto.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/random_id.h"
#include "transport/lane_protocol.h"

namespace sherwood {

// LaneTickets remembers the lanes that have been offered and not yet opened.
// Thread-safe.
class LaneTickets {
 public:
  struct Ticket {
    size_t capacity;
    std::string authorization;  // The header of the call that got the offer.
    LaneSecret secret = {RandomId(), RandomId()};
    LaneSecret countersign = {RandomId(), RandomId()};
    SteadyClock::time_point issued = SteadyClock::now();
  };

  void Add(const Ticket& ticket) ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    if (tickets_.size() == kMostTickets) tickets_.pop_front();
    tickets_.push_back(ticket);
  }

  // A ticket can be redeemed once, while it is recent.
  std::optional<Ticket> Redeem(const LaneSecret& secret)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    const auto found = std::ranges::find_if(tickets_, [&](const Ticket& each) {
      return CRYPTO_memcmp(&each.secret, &secret, sizeof(secret)) == 0;
    });
    if (found == tickets_.end() || SteadyClock::now() > found->issued + kLife)
      return std::nullopt;
    Ticket ticket = std::move(*found);
    tickets_.erase(found);
    return ticket;
  }

 private:
  static constexpr size_t kMostTickets = 256;
  static constexpr std::chrono::seconds kLife{10};

  Mutex mutex_;
  std::deque<Ticket> tickets_ ABSL_GUARDED_BY(mutex_);  // The oldest is first.
};

}  // namespace sherwood
