#include "client/save_call.h"

#include "client/attachment_calls.h"
#include "client/checkpoint_calls.h"
#include "client/table_registry.h"
#include "client/transport/ask.h"
#include "core/settings.h"
#include "proto/methods.h"
#include "proto/table_codec.h"

namespace sherwood::internal {
namespace {

constexpr SteadyClock::duration kCancelTimeout = std::chrono::seconds(2);

}  // namespace

absl::StatusOr<std::shared_ptr<const SaveCall>> SaveCall::Begin(
    std::shared_ptr<Cluster> cluster, const std::string& name,
    const SaveOptions& options) {
  RETURN_IF_ERROR(CheckNames(name, options.tables));
  RETURN_IF_ERROR(CheckMetadata(options.metadata));
  if (!options.base.empty())
    RETURN_IF_ERROR(CheckName(options.base, "checkpoint"));
  if (!options.job.empty()) RETURN_IF_ERROR(CheckName(options.job, "job"));
  const auto deadline = cluster->Deadline();
  // A try that the cluster's change cut short may have gone on by itself.
  std::vector<std::shared_ptr<const SaveCall>> earlier;
  return cluster->Rerouting(
      [&](const SharedRoutes& routes)
          -> absl::StatusOr<std::shared_ptr<const SaveCall>> {
        auto call = std::make_shared<const SaveCall>(
            cluster, routes, CheckpointRef{name, RandomId()});
        absl::Status status = call->Start(options);
        if (status.ok()) return call;
        for (const auto& other : earlier) {
          if (absl::IsAlreadyExists(status) && other->Publish().ok())
            return other;
          if (absl::IsFailedPrecondition(status)) other->Cancel();
        }
        if (absl::IsFailedPrecondition(status) && !earlier.empty())
          return absl::AbortedError(
              absl::StrCat("the cluster changed as the save began, and then: ",
                           status.message()));
        earlier.push_back(call);
        if (!IsOutdated(status) || SteadyClock::now() < deadline) return status;
        return absl::DeadlineExceededError(
            "timed out: the cluster keeps changing");
      });
}

absl::Status SaveCall::Start(const SaveOptions& options) const {
  ASSIGN_OR_RETURN(const std::vector<uint64_t> ids,
                   TableRegistry(*cluster_).IdsOf(
                       {options.tables.begin(), options.tables.end()}));
  if (ids.empty())
    return absl::FailedPreconditionError("there are no tables to save");
  RETURN_IF_ERROR(CheckIdle(
      *cluster_, options.overwrite ? cluster_->all() : cluster_->others(),
      checkpoint_.name));
  v1::SavePlan plan;
  plan.set_overwrite(options.overwrite);
  plan.set_attached_bytes(options.attachment.size());
  *plan.mutable_checkpoint() = ToProto(checkpoint_);
  plan.set_incremental(options.incremental || !options.base.empty());
  plan.set_base(options.base);
  plan.set_job(options.job.empty() ? cluster_->job : options.job);
  plan.mutable_metadata()->insert(options.metadata.begin(),
                                  options.metadata.end());
  for (const uint64_t id : ids) plan.add_tables()->set_id(id);
  cluster_->AddMarksToCheck(plan);

  const auto deadline = cluster_->Deadline();
  const Outdated outdated = cluster_->router->Watch(routes_);
  plan.set_slot_map_epoch(routes_->map.epoch);
  const auto decided =
      AskAll<v1::SavePlan>(cluster_->first().In(*routes_), method::kBeginSave,
                           plan, deadline, outdated);
  absl::Status status =
      decided.ok() ? AskAll<v1::SavePlan>(cluster_->others().In(*routes_),
                                          method::kBeginSave, decided->front(),
                                          deadline, outdated)
                         .status()
                   : decided.status();
  if (status.ok())
    status = WriteAttachment(*cluster_, checkpoint_, options.attachment);
  if (!status.ok()) Cancel();
  return status;
}

absl::StatusOr<CheckpointInfo> SaveCall::Wait(
    const OnProgress& on_progress) const {
  absl::StatusOr<CheckpointInfo> info = Finish(on_progress);
  if (info.ok()) return info;
  Cancel();
  // Every server may have finished its part, though one has gone since.
  if (cluster_->router->is_elastic() && absl::IsAborted(info.status())) {
    if (auto published = Publish(); published.ok()) return published;
  }
  return info;
}

absl::StatusOr<CheckpointInfo> SaveCall::Finish(
    const OnProgress& on_progress) const {
  const v1::CheckpointRef request = ToProto(checkpoint_);
  // Slots may move meanwhile, but no server can finish another's part.
  Router& router = *cluster_->router;
  const auto one_has_gone = [&](const Channel* hint) {
    router.Watch(router.routes())(hint);
    const SharedRoutes now = router.routes();
    return std::ranges::any_of(
        routes_->map.addresses, [&](const std::string& address) {
          return std::ranges::count(now->map.addresses, address) == 0;
        });
  };
  const absl::Status saved =
      PollAll(*cluster_, *routes_,
              router.is_elastic() ? one_has_gone : Outdated(),
              method::kPollSave, request, on_progress)
          .status();
  if (IsOutdated(saved))
    return absl::AbortedError(
        "a server left the cluster during the save, so save again");
  RETURN_IF_ERROR(saved);
  return Publish();
}

absl::StatusOr<CheckpointInfo> SaveCall::Publish() const {
  ASSIGN_OR_RETURN(
      const auto published,
      AskFirst<v1::Checkpoint>(*cluster_, method::kPublishSave,
                               ToProto(checkpoint_), cluster_->Deadline()));
  return InfoOf(published);
}

// A server that misses the cancellation finishes its part, which harms nothing.
void SaveCall::Cancel() const {
  for (const Cluster::Shards shards : {cluster_->others(), cluster_->first()}) {
    AskEach<v1::CancelSaveReply>(
        shards.In(*routes_), method::kCancelSave, ToProto(checkpoint_),
        std::min(cluster_->Deadline(), SteadyClock::now() + kCancelTimeout));
  }
}

}  // namespace sherwood::internal
