#include "server/cluster/hand_over.h"

#include <spdlog/spdlog.h>

#include <algorithm>

namespace sherwood {
namespace {

constexpr std::chrono::milliseconds kLookAtMovesEvery{20};
// Long enough for a planner that has died to be replaced.
constexpr std::chrono::seconds kPatienceForAPlan{5};
constexpr std::chrono::minutes kPatienceForACopy{10};

// What a server that is stopping has yet to hand over.
struct Remains {
  Remains(const ClusterState& state, uint64_t self) {
    for (const ClusterState::Server& server : state.servers)
      heirs += server.id != self && server.is_staying() ? 1 : 0;
    const ClusterState::Server* own = state.Find(self);
    const bool has_disk = own != nullptr && own->has_disk();
    for (const ClusterState::Placement& slot : state.slots) {
      if (slot.Of(self) == nullptr) continue;
      const size_t others =
          std::ranges::count_if(slot.copies, [&](const auto& copy) {
            return copy.server != self && state.Trusts(copy) &&
                   !state.Find(copy.server)->draining;
          });
      // A copy on disk stays, if there is no server to take its place.
      slots += has_disk && slot.copies[0].server != self &&
                       heirs < state.replicas && others == heirs
                   ? 0
                   : 1;
      doomed += !has_disk && others == 0 ? 1 : 0;
    }
  }

  size_t heirs = 0;  // The servers that are staying.
  size_t slots = 0;
  size_t doomed = 0;  // Those whose rows would go with the server.
};

}  // namespace

void HandOver(Node& node, Pause pause) {
  node.Drain();
  Remains left(*node.state(), node.id());
  if (!node.IsMemberOf(*node.state()) || left.heirs == 0) return;
  spdlog::info("handing {} slots over first; another signal stops it at once",
               left.slots);
  size_t fewest = left.slots;
  bool has_warned = false;
  auto progressed = SteadyClock::now(), moved = progressed;
  while (left.slots > 0 && left.heirs > 0 && pause(kLookAtMovesEvery)) {
    const auto now = SteadyClock::now();
    const SharedState state = node.state();
    left = {*state, node.id()};
    if (left.slots < fewest) progressed = moved = now;
    fewest = std::min(fewest, left.slots);
    if (node.reaches_etcd() && state->IsMovingFrom(node.id())) moved = now;
    if (now < moved + kPatienceForAPlan && now < progressed + kPatienceForACopy)
      continue;
    if (left.doomed == 0) break;
    if (!std::exchange(has_warned, true))
      spdlog::error(
          "not stopping yet: it has the only copy of {} slots, in memory, and "
          "no other server is taking them. Add a server, or signal it again to "
          "lose them",
          left.doomed);
  }
  if (left.slots > 0)
    spdlog::warn(
        "stopping with {} slots that no other server has taken, of which {} "
        "lose their rows",
        left.slots, left.doomed);
}

}  // namespace sherwood
