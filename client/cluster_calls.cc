// The methods of Admin that need an elastic cluster.

#include <thread>

#include "client/cluster.h"
#include "client/transport/interruption.h"
#include "proto/methods.h"
#include "sherwood/admin.h"

namespace sherwood {

absl::Status Admin::Drain(const std::string& address,
                          const OnProgress& on_progress) const {
  constexpr auto kLookEvery = std::chrono::milliseconds(50);
  v1::DrainRequest request;
  request.set_address(address);
  for (uint32_t most = 0;; std::this_thread::sleep_for(kLookEvery)) {
    ASSIGN_OR_RETURN(const auto replies, internal::AskAll<v1::DrainReply>(
                                             cluster_->first(), method::kDrain,
                                             request, cluster_->Deadline()));
    const uint32_t left = replies[0].copies();
    most = std::max(most, left);
    if (on_progress) on_progress(most - left, most);
    if (left == 0) return absl::OkStatus();
    if (internal::Interruption::Asked(SteadyClock::now()))
      return absl::CancelledError("interrupted");
  }
}

absl::StatusOr<CopiesCompared> Admin::CompareCopies() const {
  return cluster_->Rerouting([&](const internal::SharedRoutes& routes)
                                 -> absl::StatusOr<CopiesCompared> {
    CopiesCompared result;
    for (const auto& shard : routes->shards) {
      v1::CompareCopiesRequest request;
      request.set_slot_map_epoch(routes->map.epoch);
      for (bool more = true; more;) {
        ASSIGN_OR_RETURN(
            const auto replies,
            internal::AskAll<v1::CompareCopiesReply>(
                {&shard, 1}, method::kCompareCopies, request,
                cluster_->Deadline(), cluster_->router->Watch(routes)));
        result.compared += replies[0].compared();
        for (const auto& difference : replies[0].differences())
          result.differences.push_back(
              {difference.slot(), shard->address(), difference.address()});
        more = replies[0].has_next_slot();
        request.set_first_slot(replies[0].next_slot());
      }
    }
    return result;
  });
}

}  // namespace sherwood
