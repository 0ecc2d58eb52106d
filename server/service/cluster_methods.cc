#include "server/service/cluster_methods.h"

#include <algorithm>

#include "proto/methods.h"
#include "server/service/rows_request.h"
#include "server/service/unary.h"

namespace sherwood {
namespace {

// A new server may have the address by now.
absl::Status MarkAbandoned(const std::string& address, ClusterState& state) {
  absl::Status found = absl::NotFoundError(
      absl::StrCat("no slot is waiting for a server at '", address, "'"));
  for (ClusterState::Server& server : state.servers) {
    if (server.address != address) continue;
    if (!server.up) {
      server.abandoned = true;
      found = absl::OkStatus();
    } else if (!found.ok()) {
      found = absl::FailedPreconditionError(
          address + " is up: to take it out of the cluster, drain it");
    }
  }
  return found;
}

absl::Status MarkDraining(const std::string& address, ClusterState& state) {
  ClusterState::Server* chosen = nullptr;
  bool has_other = false;
  for (ClusterState::Server& server : state.servers) {
    if (server.up && server.address == address) chosen = &server;
    has_other |= server.is_staying() && &server != chosen;
  }
  if (chosen == nullptr)
    return absl::NotFoundError(
        absl::StrCat("no server of the cluster is up at '", address, "'"));
  chosen->draining = true;
  return has_other ? absl::OkStatus()
                   : absl::FailedPreconditionError(
                         "there is no other server to take its slots");
}

absl::StatusOr<v1::DrainReply> Drain(Node& node,
                                     const v1::DrainRequest& request) {
  if (request.abandon() && node.repair().DoWithout(request.address()))
    return v1::DrainReply();
  RETURN_IF_ERROR(node.Change(std::bind_front(
      request.abandon() ? MarkAbandoned : MarkDraining, request.address())));
  v1::DrainReply reply;
  const auto state = node.state();
  for (const ClusterState::Server& server : state->servers) {
    if (server.address != request.address()) continue;
    reply.set_copies(reply.copies() + state->CopiesOn(server.id));
    reply.set_moving(reply.moving() || state->IsMovingFrom(server.id));
  }
  return reply;
}

absl::StatusOr<v1::CompareCopiesReply> CompareCopies(
    Node& node, const v1::CompareCopiesRequest& request) {
  // The service's threads have other calls to answer.
  constexpr auto kTurn = std::chrono::milliseconds(50);
  constexpr auto kLongestWait = std::chrono::seconds(10);
  LinkContext& context = node.context();
  ASSIGN_OR_RETURN(const auto assignment,
                   context.shard.AssignmentAt(request.slot_map_epoch()));
  const auto state = node.state();
  const auto start = SteadyClock::now();
  v1::CompareCopiesReply reply;
  for (const uint32_t slot : assignment->own_slots) {
    if (slot < request.first_slot()) continue;
    if (SteadyClock::now() > start + kTurn) {
      reply.set_next_slot(slot);
      break;
    }
    auto results = context.replication.copies()[slot].Compare();
    context.replication.Announce();
    for (auto& [id, result] : results) {
      const ClusterState::Server* server = state->Find(id);
      const std::optional<bool> alike =
          result.wait_for(kLongestWait) == std::future_status::ready
              ? result.get()
              : std::nullopt;
      if (!alike || server == nullptr)
        return absl::UnavailableError("a copy has gone, or does not answer");
      reply.set_compared(reply.compared() + 1);
      if (*alike) continue;
      v1::CompareCopiesReply::Difference& difference = *reply.add_differences();
      difference.set_slot(slot);
      difference.set_address(server->address);
    }
  }
  return reply;
}

}  // namespace

v1::Cluster Describe(const Node& node) {
  const auto known = node.state();
  const ClusterState& state = *known;
  v1::Cluster cluster;
  cluster.set_etcd_trouble(node.etcd_trouble());
  cluster.set_lacks_etcd(!cluster.etcd_trouble().empty());
  cluster.set_lease_trouble(node.lease_trouble());
  cluster.set_is_outside(!node.IsMemberOf(state));
  cluster.set_id(state.id);
  cluster.set_replicas(state.replicas);
  for (const ClusterState::Server& server : state.servers) {
    v1::Cluster::Member& member = *cluster.add_members();
    member.set_address(server.address);
    member.set_zone(server.zone);
    member.set_up(server.up);
    member.set_draining(server.draining);
    member.set_copies(state.CopiesOn(server.id));
  }
  const ClusterState::Health health = state.health();
  cluster.set_lost_slots(health.lost);
  cluster.set_exposed_slots(health.exposed);
  cluster.set_moving_slots(health.moving);
  cluster.set_crowded_slots(health.crowded);
  return cluster;
}

Service ClusterMethods(Node* node) {
  static constexpr char kFixed[] = "this is a fixed cluster, with no --etcd";
  return {{method::kDrain, {Role::kWriter, HandlerIf(node, Drain, kFixed)}},
          {method::kCompareCopies,
           {Role::kReader, HandlerIf(node, CompareCopies, kFixed)}}};
}

}  // namespace sherwood
