#include "server/state/cluster_state.h"

#include <algorithm>
#include <bit>

#include "core/limits.h"

namespace sherwood {
namespace {

using Copy = ClusterState::Copy;

void PutCopy(const Copy& copy, Encoder& out) {
  out.Put(copy.server);
  out.Put(copy.since);
}

Copy GetCopy(const ClusterState& state, Decoder& in) {
  const Copy copy = {in.Get<uint64_t>(), in.Get<uint64_t>()};
  in.Require(copy.server == 0 || state.Find(copy.server) != nullptr);
  return copy;
}

size_t CountZones(std::span<const ClusterState::Server* const> servers) {
  size_t zones = 0;
  for (size_t i = 0; i < servers.size(); ++i) {
    const std::string& zone = servers[i]->zone;
    zones +=
        zone.empty() || std::ranges::count(servers.first(i), zone,
                                           &ClusterState::Server::zone) == 0;
  }
  return zones;
}

}  // namespace

const Copy* ClusterState::Placement::Of(uint64_t server) const {
  const auto found = std::ranges::find(copies, server, &Copy::server);
  return found == copies.end() ? nullptr : &*found;
}

void ClusterState::Placement::BeginTerm(uint64_t epoch, size_t primary) {
  if (primary > 0) std::swap(copies[0], copies[primary]);
  term = epoch;
  DropLearner();  // It was the last primary's.
}

void ClusterState::Placement::DropLearner() {
  if (std::exchange(learner, {}).server != 0) leaving = 0;
}

std::vector<std::byte> ClusterState::Encode() const {
  Encoder out;
  out.Put(kFormatVersion);
  out.Put(replicas);
  for (const uint64_t number : {id, epoch, map_epoch}) out.Put(number);
  out.PutCount(servers.size());
  for (const Server& server : servers) {
    out.Put(server.id);
    out.Put(server.life);
    out.Put(server.address);
    out.Put(server.up);
    out.Put(server.draining);
    out.Put(server.joined);
    out.Put(server.zone);
    out.Put(server.abandoned);
  }
  out.PutCount(slots.size());
  for (const Placement& slot : slots) {
    out.PutCount(slot.copies.size());
    for (const Copy& copy : slot.copies) PutCopy(copy, out);
    out.Put(slot.term);
    PutCopy(slot.learner, out);
    out.Put(slot.leaving);
    out.Put(slot.electing);
  }
  out.Put(slot_memory);
  out.Put(slot_spill);
  tables.Encode(out);
  out.PutCount(loaded.size());
  for (const auto& [restore, done] : loaded) {
    out.Put(restore.first);
    out.Put(restore.second);
    out.Put(done);
  }
  return std::move(out.bytes);
}

absl::StatusOr<ClusterState> ClusterState::Decode(Bytes bytes) {
  Decoder in(bytes);
  if (in.GetVersion() > kFormatVersion)
    return absl::FailedPreconditionError(
        "the cluster's state is of a newer format: upgrade this server");
  ClusterState state = {.replicas = in.Get<uint32_t>()};
  for (uint64_t* number : {&state.id, &state.epoch, &state.map_epoch})
    *number = in.Get<uint64_t>();
  state.servers.resize(in.GetCount(22));
  for (Server& server : state.servers) {
    server = {in.Get<uint64_t>(), in.Get<uint64_t>(), in.GetString(),
              in.GetBool(),       in.GetBool(),       in.Get<uint64_t>()};
    in.Require(server.id != 0);
    if (in.version() == 1) continue;
    server.zone = in.GetString();
    server.abandoned = in.GetBool();
  }
  in.Require(state.servers.size() <= kMaxSlots);
  state.slots.resize(in.GetCount(36));
  for (Placement& slot : state.slots) {
    slot.copies.resize(in.GetCount(sizeof(Copy)));
    for (Copy& copy : slot.copies) copy = GetCopy(state, in);
    slot.term = in.Get<uint64_t>();
    slot.learner = GetCopy(state, in);
    slot.leaving = in.Get<uint64_t>();
    slot.electing = in.version() > 1 && in.GetBool();
    in.Require(slot.Of(0) == nullptr);
  }
  if (in.version() > 1) {
    state.slot_memory = in.Get<uint64_t>();
    state.slot_spill = in.Get<uint64_t>();
  }
  state.tables = TableList::Decode(in);
  for (uint32_t left = in.GetCount(20); left > 0; --left) {
    std::vector<bool>& done =
        state.loaded[{in.Get<uint64_t>(), in.Get<uint64_t>()}];
    done = in.GetBits();
    in.Require(done.size() == state.slots.size());
  }
  if (in.ok() && in.done() && std::has_single_bit(state.slots.size()) &&
      state.slots.size() <= kMaxSlots)
    return state;
  return absl::DataLossError("the cluster's state makes no sense");
}

const ClusterState::Server* ClusterState::Find(uint64_t id) const {
  const auto found = std::ranges::find(servers, id, &Server::id);
  return found == servers.end() ? nullptr : &*found;
}

bool ClusterState::IsUp(uint64_t id) const {
  const Server* server = Find(id);
  return server != nullptr && server->up;
}

bool ClusterState::Trusts(const Copy& copy) const {
  return IsUp(copy.server) && copy.since >= Find(copy.server)->joined;
}

bool ClusterState::TrustsAll(const Placement& slot) const {
  return std::ranges::all_of(slot.copies,
                             [&](const Copy& copy) { return Trusts(copy); });
}

bool ClusterState::IsLost(const Placement& slot) const {
  return slot.copies.empty() ||
         !(slot.electing ? TrustsAll(slot) : Trusts(slot.copies[0]));
}

size_t ClusterState::CopiesOn(uint64_t server) const {
  return std::ranges::count_if(
      slots, [&](const Placement& slot) { return slot.IsOn(server); });
}

bool ClusterState::IsMovingFrom(uint64_t server) const {
  return std::ranges::any_of(slots, [&](const Placement& slot) {
    return slot.Of(server) != nullptr && slot.learner.server != 0;
  });
}

ClusterState::Health ClusterState::health() const {
  std::vector<const Server*> staying = Shards();
  std::erase_if(staying,
                [](const Server* server) { return !server->is_staying(); });
  const size_t zones = CountZones(staying);
  Health health;
  std::vector<const Server*> trusted;
  for (const Placement& slot : slots) {
    trusted.clear();
    bool has_restarted_copy = false;
    for (const Copy& copy : slot.copies) {
      if (Trusts(copy)) trusted.push_back(Find(copy.server));
      has_restarted_copy |= IsUp(copy.server) && !Trusts(copy);
    }
    const bool is_lost = IsLost(slot);
    health.lost += is_lost;
    health.exposed += !is_lost && trusted.size() < replicas;
    health.moving += slot.learner.server != 0 ||
                     slot.copies.size() > replicas ||
                     (!is_lost && (slot.electing || has_restarted_copy));
    health.crowded += CountZones(trusted) <
                      std::min({trusted.size(), zones, size_t{replicas}});
  }
  return health;
}

bool ClusterState::IsRedundant() const {
  const auto wanted = std::min<ptrdiff_t>(
      replicas, std::ranges::count_if(servers, &Server::is_staying));
  return std::ranges::all_of(slots, [&](const Placement& slot) {
    return !IsLost(slot) && !slot.electing &&
           std::ranges::count_if(slot.copies, [&](const Copy& copy) {
             return Trusts(copy);
           }) >= wanted;
  });
}

std::vector<const ClusterState::Server*> ClusterState::Shards() const {
  std::vector<const Server*> shards;
  for (const Server& server : servers) {
    if (server.up && !(server.draining && CopiesOn(server.id) == 0))
      shards.push_back(&server);
  }
  return shards;
}

SlotMap ClusterState::Map() const {
  SlotMap map = {.epoch = map_epoch};
  std::map<uint64_t, uint32_t> shard_of;
  for (const Server* server : Shards()) {
    shard_of[server->id] = map.shards++;
    map.addresses.push_back(server->address);
  }
  for (const Placement& slot : slots)
    map.owners.push_back(IsLost(slot) ? 0 : shard_of[slot.copies[0].server]);
  return map;
}

bool ClusterState::AwaitsLoad(const TableList::Entry& table,
                              uint32_t slot) const {
  const auto done =
      loaded.find({table.record.id, table.record.origin.restore_id});
  return !table.loaded() && (done == loaded.end() || !done->second[slot]);
}

void ClusterState::FinishEdit(const ClusterState& before) {
  const auto as_routed = [](const ClusterState& state) {
    std::vector<std::pair<uint64_t, bool>> terms;
    terms.reserve(state.slots.size());
    for (const Placement& slot : state.slots)
      terms.emplace_back(slot.term, state.IsLost(slot));
    return std::pair(state.Map(), terms);
  };
  if (as_routed(*this) != as_routed(before)) map_epoch = epoch;
  std::erase_if(loaded, [&](const auto& entry) {
    const auto table = tables.Find(entry.first.first);
    return !table.ok() || (*table)->loaded() ||
           (*table)->record.origin.restore_id != entry.first.second;
  });
}

}  // namespace sherwood
