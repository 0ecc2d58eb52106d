#include "server/cluster/planner.h"

#include <algorithm>

#include "server/cluster/balancer.h"

namespace sherwood {
namespace {

using Copy = ClusterState::Copy;
using Placement = ClusterState::Placement;
using Server = ClusterState::Server;

// Whether each of a server's slots could go on without it.
bool IsDispensable(const ClusterState& state, uint64_t server) {
  return std::ranges::all_of(state.slots, [&](const Placement& slot) {
    return slot.Of(server) == nullptr ||
           (!slot.electing &&
            std::ranges::any_of(slot.copies, [&](const Copy& copy) {
              return copy.server != server && state.Trusts(copy);
            }));
  });
}

// A server that talks with no other is as good as down, unless it is the others
// that are cut off. It stays down until one of them can reach it.
bool IsCutOff(const Report& report, std::span<const Report> living,
              const ClusterState& state) {
  const uint64_t id = report.server.id;
  const auto outranks = [&](const Report& other) {
    return other.silent.contains(id) && state.IsUp(other.server.id) &&
           (other.standing > report.standing || !state.IsUp(id));
  };
  return !report.has_contacts() && std::ranges::any_of(living, outranks) &&
         IsDispensable(state, id);
}

void NoteWhoLives(std::span<const Report> living, ClusterState& state) {
  for (Server& server : state.servers) {
    const Report* report = ReportOf(living, server.id);
    server.up &= report != nullptr;
  }
  for (const Report& report : living) {
    const Server& now = report.server;
    if (state.Find(now.id) == nullptr)
      state.servers.push_back({.id = now.id, .up = false});
    Server& server = *std::ranges::find(state.servers, now.id, &Server::id);
    if (server.life != now.life)
      server = {now.id, now.life,    now.address, false,
                false,  state.epoch, now.zone};
    server.up = !IsCutOff(report, living, state);
    server.draining |= now.draining;
    server.abandoned = false;
  }
}

// Begins an election for a slot none of whose copies is known to have every
// write. Once they are all back, their primary finds the one that has the most.
bool BeginElection(ClusterState& state, Placement& slot) {
  const auto is_down = [&](const Copy& copy) {
    return !state.IsUp(copy.server);
  };
  const auto is_awaited = [&](const Copy& copy) {
    return is_down(copy) && state.Find(copy.server)->may_return();
  };
  if (std::ranges::all_of(slot.copies, is_down) ||
      std::ranges::any_of(slot.copies, is_awaited))
    return false;
  std::erase_if(slot.copies, is_down);
  for (Copy& copy : slot.copies) copy.since = state.epoch;
  slot.electing = slot.copies.size() > 1;
  slot.BeginTerm(state.epoch);
  return true;
}

void FailOver(ClusterState& state, uint32_t index) {
  Placement& slot = state.slots[index];
  const auto is_trusted = [&](const Copy& copy) { return state.Trusts(copy); };
  const auto is_to_be_replaced = [&](const auto& table) {
    return !table.second->loading.available &&
           state.AwaitsLoad(*table.second, index);
  };
  if (!is_trusted(slot.learner)) slot.DropLearner();
  if (slot.copies.empty() || !state.IsLost(slot)) return;
  slot.DropLearner();
  if (const auto next = std::ranges::find_if(slot.copies, is_trusted);
      next != slot.copies.end() && !slot.electing)
    return slot.BeginTerm(state.epoch, next - slot.copies.begin());
  if (!BeginElection(state, slot) &&
      std::ranges::all_of(state.tables.by_name(), is_to_be_replaced))
    slot = {.term = state.epoch};
}

// A primary that cannot work with a secondary steps down if it is the one at
// fault. Otherwise it removes that secondary by itself.
void ReplaceIfSick(std::span<const Report> living, const ClusterState& state,
                   Placement& slot) {
  if (state.IsLost(slot) || slot.electing) return;
  const Report& primary = *ReportOf(living, slot.copies[0].server);
  for (size_t i = 1; i < slot.copies.size(); ++i) {
    if (!state.Trusts(slot.copies[i])) continue;
    const Report& secondary = *ReportOf(living, slot.copies[i].server);
    if (primary.silent.contains(secondary.server.id)
            ? secondary.standing > primary.standing
            : primary.disk_is_full && !secondary.disk_is_full)
      return slot.BeginTerm(state.epoch, i);
  }
}

}  // namespace

void Plan(std::span<const Report> living, ClusterState& state) {
  NoteWhoLives(living, state);
  for (uint32_t slot = 0; slot < state.slots.size(); ++slot) {
    FailOver(state, slot);
    ReplaceIfSick(living, state, state.slots[slot]);
  }
  std::erase_if(state.servers, [&](const Server& server) {
    return !server.up && state.CopiesOn(server.id) == 0;
  });
  Balance(living, state);
}

}  // namespace sherwood
