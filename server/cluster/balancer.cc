#include "server/cluster/balancer.h"

#include <algorithm>
#include <tuple>

namespace sherwood {
namespace {

class Balancer {
 public:
  Balancer(std::span<const Report> living, ClusterState& state)
      : state_(state),
        most_learned_(
            std::max(kLeastLearned, static_cast<int>(state.slots.size() / 8))) {
    size_t usable = 0, measured = 0;
    for (const Report& report : living) {
      if (!state.IsUp(report.server.id)) continue;
      const bool drains = state.Find(report.server.id)->draining;
      hosts_.try_emplace(report.server.id, report, drains);
      usable += drains ? 0 : 1;
      measured += report.slot_bytes > 0 ? 1 : 0;
      slot_bytes_ += static_cast<double>(report.slot_bytes);
      slot_spill_bytes_ += static_cast<double>(report.slot_spill_bytes);
    }
    slot_bytes_ /= static_cast<double>(std::max<size_t>(measured, 1));
    slot_spill_bytes_ /= static_cast<double>(std::max<size_t>(measured, 1));
    wanted_ = std::min<size_t>(state.replicas, usable);
    for (Placement& slot : state.slots) {
      if (slot.learner.server != 0 && !MayHold(slot, slot.learner.server))
        slot.DropLearner();
      if (slot.Of(slot.leaving) == nullptr ||
          (slot.learner.server == 0 && Usable(slot, slot.leaving) < wanted_))
        slot.leaving = 0;
      Count(slot, 1);
    }
  }

  // Repairs come first, and all else waits for a restore, which starts again
  // when a primary changes.
  void Run() {
    if (wanted_ == 0) return;
    if (state_.IsRedundant()) NoteSlotShares();
    const bool is_restoring = std::ranges::any_of(
        state_.tables.by_name(),
        [](const auto& table) { return !table.second->loaded(); });
    if (is_restoring) return ForEachSlot(&Balancer::Repair);
    for (const auto step :
         {&Balancer::StepDown, &Balancer::Repair, &Balancer::Trim,
          &Balancer::Move, &Balancer::HandOver})
      ForEachSlot(step);
  }

 private:
  using Copy = ClusterState::Copy;
  using Placement = ClusterState::Placement;

  // One server may always learn this many slots at once. Each costs it that
  // slot's writes.
  static constexpr int kLeastLearned = 32;
  // Rebuilding stops here, so that training is left some room.
  static constexpr double kMostFill = 0.9;
  // How far off an estimate of a slot's size may be.
  static constexpr double kMostError = 1.25;

  // A server that is up. Its counts leave out the slot at hand.
  struct Host {
    Host(const Report& report, bool drains) : report(report), drains(drains) {}

    const Report& report;
    const bool drains;
    int held = 0;
    int copies = 0;  // What it holds once the moves under way end.
    int primaries = 0;
    int learned = 0;
  };

  void ForEachSlot(void (Balancer::*step)(Placement&)) {
    for (Placement& slot : state_.slots) {
      if (slot.learner.server != 0 || slot.electing || !state_.TrustsAll(slot))
        continue;
      Count(slot, -1);
      (this->*step)(slot);
      Count(slot, 1);
    }
  }

  void Count(const Placement& slot, int times) {
    const auto add = [&](uint64_t server, bool is_primary, bool is_learner) {
      const auto found = hosts_.find(server);
      if (found == hosts_.end()) return;
      Host& host = found->second;
      host.held += times;
      host.copies += server != slot.leaving ? times : 0;
      host.primaries += is_primary ? times : 0;
      host.learned += is_learner ? times : 0;
    };
    for (const Copy& copy : slot.copies)
      add(copy.server, &copy == slot.copies.data(), false);
    add(slot.learner.server, false, true);
  }

  bool IsUsable(uint64_t server) const {
    const auto found = hosts_.find(server);
    return found != hosts_.end() && !found->second.drains;
  }

  size_t Usable(const Placement& slot, uint64_t except = 0) const {
    return std::ranges::count_if(slot.copies, [&](const Copy& copy) {
      return copy.server != except && IsUsable(copy.server);
    });
  }

  bool AreLinked(uint64_t one, uint64_t other) const {
    return !hosts_.at(one).report.silent.contains(other) &&
           !hosts_.at(other).report.silent.contains(one);
  }

  bool ReachesAll(const Placement& slot, uint64_t server) const {
    return std::ranges::all_of(slot.copies, [&](const Copy& copy) {
      return AreLinked(server, copy.server);
    });
  }

  bool MayHold(const Placement& slot, uint64_t server) const {
    return IsUsable(server) && !hosts_.at(server).report.disk_is_full &&
           (slot.copies.empty() || (hosts_.contains(slot.copies[0].server) &&
                                    AreLinked(slot.copies[0].server, server)));
  }

  void NoteSlotShares() {
    uint64_t memory = UINT64_MAX, spill = UINT64_MAX;
    for (const auto& [id, host] : hosts_) {
      if (host.report.memory_bytes == 0) return;
      if (host.held == 0) continue;
      memory = std::min(memory, host.report.memory_bytes / host.held);
      spill = std::min(spill, host.report.spill_bytes / host.held);
    }
    state_.slot_memory = memory;
    state_.slot_spill = spill;
  }

  // A server may always become as full as the fullest has been, so one that
  // returns to a full cluster gets its share back.
  bool HasRoom(const Placement& slot, const Host& host) const {
    const Report& report = host.report;
    const int held = host.held + 1;
    const auto fits = [&](double slot_bytes, uint64_t share, uint64_t room) {
      const double fill = held * slot_bytes / static_cast<double>(room + 1);
      return (fill <= kMostFill && !report.is_short_of_memory) ||
             (fill <= 1 && Usable(slot) == 0) ||
             (fill <= kMostError && held * share <= room);
    };
    // Equal servers report not quite the same room to spill, and that must not
    // leave a slot without its copies.
    const uint64_t slack = Usable(slot) < wanted_ ? state_.slot_spill / 16 : 0;
    return report.memory_bytes > 0 &&
           held * slot_bytes_ <= static_cast<double>(report.disk_bytes) &&
           fits(slot_bytes_, state_.slot_memory, report.memory_bytes) &&
           (slot_spill_bytes_ == 0 ||
            fits(slot_spill_bytes_, state_.slot_spill - slack,
                 report.spill_bytes));
  }

  const std::string& ZoneOf(uint64_t server) const {
    return hosts_.at(server).report.server.zone;
  }

  // Returns a cost that is lower for a better place for a copy, once that on
  // `except` has gone.
  std::tuple<bool, int, int> CostOf(const Placement& slot, uint64_t server,
                                    uint64_t except = 0) const {
    const auto is_neighbor = [&](const Copy& copy) {
      return copy.server != server && copy.server != except &&
             !ZoneOf(server).empty() && IsUsable(copy.server) &&
             ZoneOf(copy.server) == ZoneOf(server);
    };
    const Host& host = hosts_.at(server);
    return {host.drains, std::ranges::count_if(slot.copies, is_neighbor),
            host.copies};
  }

  // Returns the slot's servers, the worst placed first. Among equals the
  // primary comes first, so that its role moves with its copy.
  std::vector<uint64_t> ByCost(const Placement& slot) const {
    std::vector<uint64_t> servers(slot.copies.size());
    std::ranges::transform(slot.copies, servers.begin(), &Copy::server);
    std::ranges::sort(servers, std::greater(), [&](uint64_t server) {
      return std::pair(CostOf(slot, server),
                       slot.copies.data() - slot.Of(server));
    });
    return servers;
  }

  // Returns the best server for another copy, or 0.
  uint64_t BestHost(const Placement& slot, uint64_t except,
                    bool needs_room = true) const {
    uint64_t best = 0;
    for (const auto& [server, host] : hosts_) {
      if (slot.Of(server) == nullptr && MayHold(slot, server) &&
          (best == 0 ||
           CostOf(slot, server, except) < CostOf(slot, best, except)) &&
          (!needs_room || HasRoom(slot, host)))
        best = server;
    }
    return best;
  }

  bool IsBusy(uint64_t server) const {
    return hosts_.at(server).learned >= most_learned_;
  }

  // Returns the index of the copy that should be the primary. Among equals the
  // first wins.
  size_t BestPrimary(const Placement& slot) const {
    const auto cost_of = [&](const Copy& own) {
      const Host& host = hosts_.at(own.server);
      const bool is_primary = &own == slot.copies.data();
      // A link that has broken is for the primary to judge.
      const bool is_unfit = !is_primary && (host.report.memory_bytes == 0 ||
                                            !ReachesAll(slot, own.server));
      return std::tuple(is_unfit, own.server == slot.leaving,
                        host.report.disk_is_full, host.drains,
                        !is_primary && host.learned > 0, host.primaries);
    };
    return std::ranges::min_element(slot.copies, {}, cost_of) -
           slot.copies.begin();
  }

  // A draining server stops being a primary at once, so that killing it holds
  // up no write.
  void StepDown(Placement& slot) {
    if (!slot.copies.empty() && !IsUsable(slot.copies[0].server) &&
        Usable(slot) > 0)
      HandOver(slot);
  }

  void Repair(Placement& slot) {
    if (Usable(slot) >= wanted_) return;
    if (const uint64_t server = BestHost(slot, 0)) {
      if (!IsBusy(server)) slot.learner = {server, state_.epoch};
    } else if (const uint64_t full = BestHost(slot, 0, /*needs_room=*/false)) {
      // The only room may be where the slot is already. Counting the copy gets
      // another one moved there.
      ++hosts_.at(full).copies;
    }
  }

  // When a whole cluster is stopping, the first servers' disks must not be left
  // out of it.
  bool IsWorthKeeping(const Placement& slot) const {
    const ClusterState::Server& leaver = hosts_.at(slot.leaving).report.server;
    return leaver.draining && leaver.has_disk() &&
           slot.copies.size() <= state_.replicas;
  }

  void Trim(Placement& slot) {
    if (Usable(slot) < wanted_ || slot.copies.size() <= wanted_) return;
    if (slot.leaving == 0) slot.leaving = ByCost(slot)[0];
    if (slot.leaving == slot.copies[0].server) HandOver(slot);
    // No other copy can take the primary's place.
    if (slot.leaving == slot.copies[0].server) slot.leaving = ByCost(slot)[1];
    if (Usable(slot, slot.leaving) < wanted_ || IsWorthKeeping(slot))
      slot.leaving = 0;
  }

  void Move(Placement& slot) {
    if (Usable(slot) != wanted_ || slot.copies.size() != wanted_) return;
    for (const uint64_t from : ByCost(slot)) {
      const uint64_t to = BestHost(slot, from);
      if (to == 0 || IsBusy(to) || CostOf(slot, to, from) >= CostOf(slot, from))
        continue;
      const bool parts_neighbors =
          std::get<1>(CostOf(slot, to, from)) < std::get<1>(CostOf(slot, from));
      if (!parts_neighbors && !AreExtremes(slot, from, to)) continue;
      // Some copy must be able to follow a primary that leaves.
      if (from == slot.copies[0].server && !ReachesAll(slot, to)) continue;
      slot.learner = {to, state_.epoch};
      slot.leaving = from;
      return;
    }
  }

  // Whether `from` is the fullest server of its zone, and `to` the emptiest of
  // its zone. Between any others, a copy might have to move twice.
  bool AreExtremes(const Placement& slot, uint64_t from, uint64_t to) const {
    return std::ranges::none_of(hosts_, [&](const auto& entry) {
      const auto& [id, host] = entry;
      const int copies = host.copies + (slot.Of(id) != nullptr);
      return !host.drains && AreLinked(id, from) && AreLinked(id, to) &&
             ((ZoneOf(id) == ZoneOf(from) &&
               copies > hosts_.at(from).copies + 1) ||
              (ZoneOf(id) == ZoneOf(to) && copies < hosts_.at(to).copies &&
               MayHold(slot, id) && HasRoom(slot, host)));
    });
  }

  // Makes the best copy the primary, which moves no rows.
  void HandOver(Placement& slot) {
    if (slot.copies.empty()) return;
    if (const size_t best = BestPrimary(slot); best > 0)
      slot.BeginTerm(state_.epoch, best);
  }

  ClusterState& state_;
  const int most_learned_;
  std::map<uint64_t, Host> hosts_;
  double slot_bytes_ = 0;
  double slot_spill_bytes_ = 0;
  size_t wanted_ = 0;
};

}  // namespace

void Balance(std::span<const Report> living, ClusterState& state) {
  Balancer(living, state).Run();
}

}  // namespace sherwood
