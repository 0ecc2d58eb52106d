#include "server/cluster/planner.h"

#include <algorithm>
#include <set>

namespace sherwood {
namespace {

using Copy = ClusterState::Copy;
using Placement = ClusterState::Placement;
using Server = ClusterState::Server;

// Slots that one server learns at once. Each costs it that slot's writes.
constexpr int kMostLearned = 32;

void NoteWhoLives(std::span<const Server> living, ClusterState& state) {
  for (Server& server : state.servers) server.up = false;
  for (const Server& now : living) {
    const auto known = std::ranges::find(state.servers, now.id, &Server::id);
    Server& server =
        known != state.servers.end() ? *known : state.servers.emplace_back();
    if (server.life != now.life)
      server = {now.id, now.life, now.address, true, false, state.epoch};
    server.up = true;
  }
}

// Puts a copy first, or notes that the first is another. A learner was the last
// primary's.
void BeginTerm(uint64_t epoch, Placement& slot, size_t primary = 0) {
  if (primary > 0) std::swap(slot.copies[0], slot.copies[primary]);
  slot.term = epoch;
  slot.learner = {};
}

void FailOver(ClusterState& state, uint32_t index) {
  Placement& slot = state.slots[index];
  std::vector<Copy>& copies = slot.copies;
  const auto is_trusted = [&](const Copy& copy) { return state.Trusts(copy); };
  const auto is_up = [&](const Copy& copy) { return state.IsUp(copy.server); };
  const auto is_to_be_replaced = [&](const auto& table) {
    return !table.second->loading.available &&
           state.AwaitsLoad(*table.second, index);
  };
  if (!is_trusted(slot.learner)) slot.learner = {};
  if (copies.empty() || is_trusted(copies[0])) return;
  slot.learner = {};
  auto next = std::ranges::find_if(copies, is_trusted);
  if (next == copies.end()) next = std::ranges::find_if(copies, is_up);
  if (next != copies.end()) {
    if (!is_trusted(*next)) next->since = state.epoch;
    BeginTerm(state.epoch, slot, next - copies.begin());
  } else if (std::ranges::all_of(state.tables.by_name(), is_to_be_replaced)) {
    copies.clear();
    BeginTerm(state.epoch, slot);
  }
}

class Balancer {
 public:
  Balancer(ClusterState& state, const std::set<uint64_t>& unfit)
      : state_(state), unfit_(unfit) {
    for (const Server& server : state.servers) {
      if (server.up && !server.draining) loads_[server.id];
    }
    wanted_ = std::min<size_t>(state.replicas, loads_.size());
    for (Placement& slot : state.slots) {
      if (slot.Of(slot.leaving) == nullptr ||
          (slot.learner.server == 0 && Usable(slot) <= wanted_))
        slot.leaving = 0;
      if (!loads_.contains(slot.learner.server) ||
          unfit.contains(slot.learner.server))
        slot.learner = {};
      Count(slot, 1);
    }
  }

  // Repairs come first, and all else waits for a restore, which starts again
  // when a primary changes.
  void Run() {
    const bool is_restoring = std::ranges::any_of(
        state_.tables.by_name(),
        [](const auto& table) { return !table.second->loaded(); });
    for (const auto step : {&Balancer::Repair, &Balancer::Trim, &Balancer::Move,
                            &Balancer::HandOver}) {
      for (Placement& slot : state_.slots) {
        if (wanted_ == 0 || slot.learner.server != 0 ||
            !std::ranges::all_of(slot.copies, [&](const Copy& copy) {
              return state_.Trusts(copy);
            }))
          continue;
        Count(slot, -1);
        (this->*step)(slot);
        Count(slot, 1);
      }
      if (is_restoring) return;
    }
  }

 private:
  // As it will be after the moves under way, but for the slot at hand.
  struct Load {
    int copies = 0;
    int primaries = 0;
    int learned = 0;
  };

  void Count(const Placement& slot, int times) {
    const auto add = [&](uint64_t server, int Load::* field) {
      if (loads_.contains(server)) loads_[server].*field += times;
    };
    for (const Copy& copy : slot.copies) {
      if (copy.server != slot.leaving) add(copy.server, &Load::copies);
    }
    if (!slot.copies.empty()) add(slot.copies[0].server, &Load::primaries);
    add(slot.learner.server, &Load::copies);
    add(slot.learner.server, &Load::learned);
  }

  // A server that is draining has more than any other.
  int LoadOf(uint64_t server, int Load::* field) const {
    return loads_.contains(server) ? loads_.at(server).*field : INT32_MAX;
  }

  size_t Usable(const Placement& slot) const {
    return std::ranges::count_if(slot.copies, [&](const Copy& copy) {
      return loads_.contains(copy.server);
    });
  }

  // Of equals the primary, which then moves with its copy.
  uint64_t Fullest(const Placement& slot) const {
    return std::ranges::max(slot.copies, {},
                            [&](const Copy& copy) {
                              return LoadOf(copy.server, &Load::copies);
                            })
        .server;
  }

  // Of those without the slot. 0 if that one is busy, or there is none.
  uint64_t Emptiest(const Placement& slot) const {
    uint64_t best = 0;
    for (const auto& [server, load] : loads_) {
      if (slot.Of(server) == nullptr && !unfit_.contains(server) &&
          load.copies < LoadOf(best, &Load::copies))
        best = server;
    }
    return LoadOf(best, &Load::learned) < kMostLearned ? best : 0;
  }

  size_t LeastPrimary(const Placement& slot) const {
    return std::ranges::min_element(slot.copies, {},
                                    [&](const Copy& copy) {
                                      return LoadOf(copy.server,
                                                    &Load::primaries);
                                    }) -
           slot.copies.begin();
  }

  void Repair(Placement& slot) {
    if (Usable(slot) >= wanted_) return;
    if (const uint64_t server = Emptiest(slot))
      slot.learner = {server, state_.epoch};
  }

  void Trim(Placement& slot) {
    if (Usable(slot) < wanted_ || slot.copies.size() <= wanted_) return;
    const uint64_t primary = slot.copies[0].server;
    const uint64_t server =
        slot.leaving != 0 ? std::exchange(slot.leaving, 0) : Fullest(slot);
    std::erase(slot.copies, Copy(*slot.Of(server)));
    if (server == primary) BeginTerm(state_.epoch, slot, LeastPrimary(slot));
  }

  void Move(Placement& slot) {
    if (Usable(slot) != wanted_ || slot.copies.size() != wanted_) return;
    const uint64_t from = Fullest(slot);
    const uint64_t to = Emptiest(slot);
    if (LoadOf(to, &Load::copies) >= LoadOf(from, &Load::copies)) return;
    // Only from the fullest of all to the emptiest, or it would move twice.
    for (const auto& [server, load] : loads_) {
      const int copies = load.copies + (slot.Of(server) != nullptr);
      if (copies > loads_[from].copies + 1 ||
          (copies < loads_[to].copies && !unfit_.contains(server)))
        return;
    }
    slot.learner = {to, state_.epoch};
    slot.leaving = from;
  }

  // It copies nothing.
  void HandOver(Placement& slot) {
    if (slot.copies.empty()) return;
    if (const size_t best = LeastPrimary(slot); best > 0)
      BeginTerm(state_.epoch, slot, best);
  }

  ClusterState& state_;
  const std::set<uint64_t>& unfit_;
  std::map<uint64_t, Load> loads_;  // Of the servers that may have copies.
  size_t wanted_ = 0;
};

}  // namespace

void Plan(std::span<const Server> living, const std::set<uint64_t>& unfit,
          ClusterState& state) {
  NoteWhoLives(living, state);
  for (uint32_t slot = 0; slot < state.slots.size(); ++slot)
    FailOver(state, slot);
  std::erase_if(state.servers, [&](const Server& server) {
    return !server.up && state.CopiesOn(server.id) == 0;
  });
  Balancer(state, unfit).Run();
}

}  // namespace sherwood
