#include "server/cluster/hand_over.h"

#include <spdlog/spdlog.h>

#include <algorithm>

namespace sherwood {
namespace {

constexpr std::chrono::milliseconds kLookAtMovesEvery{20};
// Long enough for a planner that has died to be replaced.
constexpr std::chrono::seconds kPatienceForAPlan{5};
constexpr std::chrono::minutes kPatienceForACopy{10};

bool HasHeir(const ClusterState& state, uint64_t self) {
  return std::ranges::any_of(state.servers, [&](const auto& server) {
    return server.id != self && server.up && !server.draining;
  });
}

void WarnOfWhatIsLeft(const ClusterState& state, uint64_t self) {
  size_t kept = 0, alone = 0;
  for (const ClusterState::Placement& slot : state.slots) {
    if (slot.Of(self) == nullptr) continue;
    ++kept;
    alone += slot.copies.size() == 1 ? 1 : 0;
  }
  if (kept > 0)
    spdlog::warn(
        "stopping with {} slots that no other server has taken, of which {} "
        "have no other copy",
        kept, alone);
}

}  // namespace

void HandOver(Node& node, Pause pause) {
  const uint64_t self = node.id();
  node.Drain();
  SharedState state = node.state();
  if (!node.IsMemberOf(*state) || !HasHeir(*state, self)) return;
  size_t fewest = state->CopiesOn(self);
  spdlog::info("handing {} slots over first; another signal stops it at once",
               fewest);
  auto progressed = SteadyClock::now(), moved = progressed;
  while (fewest > 0 && node.IsMemberOf(*state) && HasHeir(*state, self) &&
         pause(kLookAtMovesEvery)) {
    const auto now = SteadyClock::now();
    state = node.state();
    if (const size_t copies = state->CopiesOn(self); copies < fewest) {
      fewest = copies;
      progressed = moved = now;
    }
    if (node.reaches_etcd() && state->IsMovingFrom(self)) moved = now;
    if (now > moved + kPatienceForAPlan || now > progressed + kPatienceForACopy)
      break;
  }
  WarnOfWhatIsLeft(*state, self);
}

}  // namespace sherwood
