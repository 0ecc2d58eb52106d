#include "server/service/group_methods.h"

#include "proto/member_codec.h"
#include "proto/methods.h"
#include "server/service/shard_checks.h"
#include "server/service/unary.h"
#include "sherwood/v1/admin.pb.h"

namespace sherwood {
namespace {

absl::StatusOr<v1::JoinGroupReply> JoinGroup(
    Groups& groups, const v1::JoinGroupRequest& request, Shard& shard) {
  RETURN_IF_ERROR(shard.AssignmentAt(request.slot_map_epoch()).status());
  const Member member = FromProto(request.member());
  if (member.generation == 0)
    RETURN_IF_ERROR(CheckDecides(shard, "forms groups"));
  ASSIGN_OR_RETURN(const Rendezvous::Answer answer,
                   groups.Join(member, request.ticket()));
  v1::JoinGroupReply reply;
  reply.set_generation(answer.generation);
  reply.mutable_missing()->Add(answer.missing.begin(), answer.missing.end());
  reply.set_piece_bytes(groups.PieceBytesFor(member));
  return reply;
}

absl::StatusOr<v1::LeaveGroupReply> LeaveGroup(
    Groups& groups, const v1::LeaveGroupRequest& request, Shard& shard,
    Durability& durability) {
  ASSIGN_OR_RETURN(const auto assignment,
                   shard.AssignmentAt(request.slot_map_epoch()));
  RETURN_IF_ERROR(shard.CheckNoneLost(*assignment));
  RETURN_IF_ERROR(durability.CheckRoom(0, /*removes_rows=*/false));
  RETURN_IF_ERROR(
      groups.Leave(FromProto(request.member()), request.last_step()));
  RETURN_IF_ERROR(AfterCommit(durability.AwaitCopies(assignment->map.epoch)));
  return v1::LeaveGroupReply();
}

absl::StatusOr<v1::ListGroupsReply> ListGroups(Groups& groups,
                                               const v1::ListGroupsRequest&) {
  v1::ListGroupsReply reply;
  for (const Barrier::State& state : groups.List()) {
    v1::Group& group = *reply.add_groups();
    *group.mutable_member() = ToProto(state.member);
    group.set_step(state.step);
    group.mutable_left()->Add(state.left.begin(), state.left.end());
    group.mutable_missing()->Add(state.missing.begin(), state.missing.end());
    group.set_broken(std::string(state.broken.message()));
  }
  return reply;
}

}  // namespace

Service GroupMethods(Shard& shard, Durability& durability, Groups& groups) {
  return {
      {method::kJoinGroup,
       {Role::kWriter, HandlerFor(groups, JoinGroup, shard)}},
      {method::kLeaveGroup,
       {Role::kWriter, HandlerFor(groups, LeaveGroup, shard, durability)}},
      {method::kListGroups, {Role::kReader, HandlerFor(groups, ListGroups)}}};
}

}  // namespace sherwood
