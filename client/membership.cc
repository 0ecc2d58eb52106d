#include "client/membership.h"

#include <thread>

#include "client/transport/ask.h"
#include "proto/member_codec.h"
#include "proto/methods.h"
#include "sherwood/v1/admin.pb.h"

namespace sherwood::internal {

namespace {

// Tells every shard of the new generation, which ends the one before.
absl::StatusOr<std::shared_ptr<Membership>> Begin(
    std::shared_ptr<Cluster> cluster, const Member& member,
    size_t piece_bytes) {
  v1::JoinGroupRequest request;
  *request.mutable_member() = ToProto(member);
  RETURN_IF_ERROR(AskAll<v1::JoinGroupReply>(cluster->all(), method::kJoinGroup,
                                             request, cluster->Deadline())
                      .status());
  return MakeForkSafe<Membership>(
      std::move(cluster),
      StepOf{member, 0, piece_bytes, std::make_shared<StepChannels>()});
}

}  // namespace

absl::StatusOr<std::shared_ptr<Membership>> Membership::Join(
    std::shared_ptr<Cluster> cluster, const GroupOptions& options) {
  constexpr std::chrono::milliseconds kLongestPause{200};
  if (options.reduction > Reduction::kSum) return Invalid("unknown reduction");
  Member member = {options.name, 0, options.size, options.worker,
                   options.reduction == Reduction::kSum};
  RETURN_IF_ERROR(member.Check());
  v1::JoinGroupRequest request;
  *request.mutable_member() = ToProto(member);
  request.set_ticket(RandomId());

  const auto deadline = cluster->Deadline();
  for (std::chrono::milliseconds pause{2};;
       pause = std::min(2 * pause, kLongestPause)) {
    ASSIGN_OR_RETURN(const auto reply,
                     AskFirst<v1::JoinGroupReply>(*cluster, method::kJoinGroup,
                                                  request, deadline));
    member.generation = reply.generation();
    if (member.generation != 0)
      return Begin(std::move(cluster), member, reply.piece_bytes());
    if (SteadyClock::now() + 2 * pause > deadline)
      return absl::DeadlineExceededError(absl::StrCat(
          "group '", member.group, "' timed out waiting for ",
          NameWorkers({reply.missing().begin(), reply.missing().end()}),
          " to join"));
    std::this_thread::sleep_for(pause);
  }
}

absl::Status Membership::Push(std::span<const PushBatch> batches,
                              Receipt* receipt) {
  Internals::Fill(receipt, nullptr);
  RETURN_IF_ERROR(CheckNotForked());
  const MutexLock lock(mutex_);
  if (leaving_)
    return absl::FailedPreconditionError("this worker has left the group");
  RETURN_IF_ERROR(CheckLastStep());
  StepOf next = last_;
  ++next.number;
  ASSIGN_OR_RETURN(last_call_, WriteCall::Prepare(cluster_, WriteKind::kPush,
                                                  batches, next));
  last_ = next;
  Internals::Fill(receipt, last_call_);
  return last_call_->Run(cluster_->Deadline());
}

absl::Status Membership::Leave() {
  RETURN_IF_ERROR(CheckNotForked());
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckLastStep());
  leaving_ = true;
  v1::LeaveGroupRequest request;
  *request.mutable_member() = ToProto(last_.member);
  request.set_last_step(last_.number);
  return AskAll<v1::LeaveGroupReply>(cluster_->all(), method::kLeaveGroup,
                                     request, cluster_->Deadline())
      .status();
}

absl::Status Membership::CheckLastStep() const {
  if (last_call_ == nullptr || last_call_->acknowledged())
    return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("step ", last_.number, " of group '", last_.member.group,
                   "' failed: have all workers join again or, if the group is "
                   "not broken, resume the receipt"));
}

}  // namespace sherwood::internal
