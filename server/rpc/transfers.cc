#include "server/rpc/transfers.h"

#include <utility>

namespace sherwood {

Budget::Grant Transfers::Begin(Id id, const Wanted& wanted, const Then& then) {
  if (Budget::Grant grant = budgets_[wanted.direction].Take(wanted.bytes))
    return Start(id, wanted, then) ? grant : nullptr;
  Join(id, wanted, then);
  return nullptr;
}

void Transfers::Join(Id id, const Wanted& wanted, const Then& then) {
  budgets_[wanted.direction].TakeWhenFree(wanted.bytes,
                                          [=, this](Budget::Grant grant) {
                                            if (Start(id, wanted, then))
                                              then(std::move(grant));
                                          });
}

// Returns false if the client has a late transfer. This one then joins the line
// again once that has ended.
bool Transfers::Start(Id id, const Wanted& wanted, const Then& then) {
  const MutexLock lock(mutex_);
  const auto late = late_.find(wanted.client);
  if (late == late_.end()) {
    transfers_[id] = {wanted.cancel, wanted.client};
    return true;
  }
  late->second.waiting.emplace_back([=, this] { Join(id, wanted, then); });
  return false;
}

void Transfers::End(Id id) {
  std::vector<std::function<void()>> waiting;
  {
    const MutexLock lock(mutex_);
    const Transfer ended = std::move(transfers_.extract(id).mapped());
    if (ended.is_late && --late_[ended.client].transfers == 0)
      waiting = std::move(late_.extract(ended.client).mapped().waiting);
  }
  for (const std::function<void()>& rejoin : waiting) rejoin();
}

void Transfers::Watch(SteadyClock::time_point now) {
  {
    const MutexLock lock(mutex_);
    for (auto& [id, transfer] : transfers_) {
      if (now - transfer.began > kPatience && !transfer.client.empty() &&
          !std::exchange(transfer.is_late, true))
        ++late_[transfer.client].transfers;
      if (now - transfer.began > kLongest && transfer.cancel)
        std::exchange(transfer.cancel, nullptr)();
    }
  }
  // Memory is set aside a little later, so that a client is known to be late by
  // then.
  for (Budget& budget : budgets_)
    budget.SetAsideOlderThan(now - kPatience - kPatience / 8);
}

}  // namespace sherwood
