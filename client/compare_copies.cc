#include "client/compare_copies.h"

#include "client/session.h"
#include "proto/methods.h"

namespace sherwood::internal {

absl::StatusOr<CopiesCompared> CompareCopies(const Client& client) {
  const Cluster& cluster = *Internals::Of(client).cluster;
  return cluster.Rerouting(
      [&](const SharedRoutes& routes) -> absl::StatusOr<CopiesCompared> {
        CopiesCompared result;
        for (const auto& shard : routes->shards) {
          v1::CompareCopiesRequest request;
          request.set_slot_map_epoch(routes->map.epoch);
          for (bool more = true; more;) {
            ASSIGN_OR_RETURN(
                const auto replies,
                AskAll<v1::CompareCopiesReply>(
                    {&shard, 1}, method::kCompareCopies, request,
                    cluster.Deadline(), cluster.router->Watch(routes)));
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

}  // namespace sherwood::internal
