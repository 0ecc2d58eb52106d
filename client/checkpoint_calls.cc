#include "client/checkpoint_calls.h"

#include <set>
#include <thread>

#include "absl/strings/str_join.h"
#include "client/attachment_calls.h"
#include "client/table_registry.h"
#include "client/transport/ask.h"
#include "core/settings.h"
#include "proto/marks_codec.h"
#include "proto/methods.h"
#include "proto/table_codec.h"
#include "sherwood/v1/checkpoints.pb.h"

namespace sherwood::internal {
namespace {

constexpr SteadyClock::duration kLongestPollPause =
    std::chrono::milliseconds(100);
constexpr SteadyClock::duration kCancelTimeout = std::chrono::seconds(2);

absl::StatusOr<CheckpointInfo> InfoOf(const v1::Checkpoint& message) {
  CheckpointInfo info = {
      .name = message.name(),
      .status = {static_cast<absl::StatusCode>(message.code()),
                 message.message()},
      .time = std::chrono::system_clock::time_point(
          std::chrono::microseconds(message.time_us())),
      .bytes = message.bytes(),
      .metadata = {message.metadata().begin(), message.metadata().end()}};
  for (const v1::Checkpoint::Table& table : message.tables()) {
    ASSIGN_OR_RETURN(TableConfig config, FromProto(table.config()));
    info.tables.push_back({std::move(config), table.rows(), table.base()});
  }
  return info;
}

// Repeats a call on every shard until all have finished, and returns their
// last replies. It gives up on one that shows no progress for a whole timeout.
absl::StatusOr<std::vector<v1::Progress>> PollAll(
    const Cluster& cluster, const Routes& routes, const Outdated& outdated,
    const char* method, const google::protobuf::MessageLite& request,
    const OnProgress& on_progress) {
  struct Watch {
    std::pair<uint64_t, uint64_t> reached;
    SteadyClock::time_point deadline;
  };
  const auto start = SteadyClock::now();
  std::vector<Watch> watches(routes.shards.size(), {{}, cluster.Deadline()});
  while (true) {
    ASSIGN_OR_RETURN(auto replies,
                     AskAll<v1::Progress>(routes.shards, method, request,
                                          cluster.Deadline(), outdated));
    uint64_t done_bytes = 0;
    uint64_t total_bytes = 0;
    for (size_t shard = 0; shard < replies.size(); ++shard) {
      const v1::Progress& reply = replies[shard];
      done_bytes += reply.done_bytes();
      total_bytes += reply.total_bytes();
      const std::pair reached(reply.done_bytes(), reply.activity());
      if (reached != watches[shard].reached && cluster.router->is_elastic()) {
        // There a load finishes on all at once.
        for (Watch& watch : watches) watch.deadline = cluster.Deadline();
      }
      if (reply.finished() || reached != watches[shard].reached) {
        watches[shard] = {reached, cluster.Deadline()};
      } else if (SteadyClock::now() > watches[shard].deadline) {
        return absl::DeadlineExceededError(
            routes.shards[shard]->address() +
            ": timed out: it is making no progress");
      }
    }
    if (on_progress) on_progress(done_bytes, total_bytes);
    if (std::ranges::all_of(replies, &v1::Progress::finished)) return replies;
    if (outdated && outdated(nullptr))
      return absl::UnavailableError("the cluster has changed");
    // So the end is noticed within a twentieth of the time that it took.
    std::this_thread::sleep_for(
        std::min((SteadyClock::now() - start) / 20, kLongestPollPause));
  }
}

absl::Status CheckNames(const std::string& checkpoint,
                        const std::vector<std::string>& tables) {
  RETURN_IF_ERROR(CheckName(checkpoint, "checkpoint"));
  for (const std::string& table : tables) RETURN_IF_ERROR(CheckName(table));
  return absl::OkStatus();
}

// Shard 0 alone cannot tell that another is still at work on a checkpoint.
absl::Status CheckIdle(const Cluster& cluster, Cluster::Shards shards,
                       const std::string& checkpoint) {
  v1::CheckIdleRequest request;
  request.set_checkpoint(checkpoint);
  return AskAll<v1::CheckIdleReply>(shards, method::kCheckIdle, request,
                                    cluster.Deadline())
      .status();
}

absl::Status CheckNoneWritten(const v1::RestorePlan& plan,
                              const std::vector<v1::Progress>& checks) {
  std::set<std::string> written;
  for (const v1::Progress& check : checks)
    written.insert(check.written().begin(), check.written().end());
  if (written.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "checkpoint '", plan.checkpoint(),
      "' also has tables that this client has not opened, and that have been "
      "written since: '",
      absl::StrJoin(written, "', '"),
      "'. Nothing has changed. Name the tables to restore"));
}

// A restore's first phase. Returns how many bytes the servers read.
absl::StatusOr<uint64_t> CheckRestore(const Cluster& cluster,
                                      const SharedRoutes& routes,
                                      v1::RestorePlan plan,
                                      const OnProgress& on_progress) {
  if (plan.live()) {
    ASSIGN_OR_RETURN(
        const auto first,
        AskAll<v1::Progress>(cluster.first(), method::kCheckRestore, plan,
                             cluster.Deadline()));
    *plan.mutable_replaced() = first[0].replaced();
  }
  ASSIGN_OR_RETURN(const auto checks,
                   PollAll(cluster, *routes, cluster.router->Watch(routes),
                           method::kCheckRestore, plan, on_progress));
  RETURN_IF_ERROR(CheckNoneWritten(plan, checks));
  uint64_t bytes = 0;
  for (size_t shard = 0; shard < checks.size(); ++shard) {
    bytes += checks[shard].total_bytes();
    if (checks[shard].checkpoint_id() == checks[0].checkpoint_id()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(routes->shards[shard]->address(), ": its checkpoint '",
                     plan.checkpoint(),
                     "' is not the one that shard 0 has; all servers must "
                     "share one --checkpoint-dir"));
  }
  plan.set_confirm(true);
  ASSIGN_OR_RETURN(const auto confirmed,
                   PollAll(cluster, *routes, cluster.router->Watch(routes),
                           method::kCheckRestore, plan, nullptr));
  RETURN_IF_ERROR(CheckNoneWritten(plan, confirmed));
  return bytes;
}

// Its second, once shard 0 has decided.
absl::Status FinishRestore(Cluster& cluster,
                           const v1::CommitRestoreReply& decision, bool live,
                           const OnProgress& on_progress) {
  v1::PollLoadRequest load;
  for (const v1::TableRecord& message : decision.records()) {
    ASSIGN_OR_RETURN(const TableRecord record, FromProto(message));
    RETURN_IF_ERROR(TableRegistry(cluster).Adopt(record));
    load.add_table_ids(record.id);
  }
  RETURN_IF_ERROR(cluster.Rerouting([&](const SharedRoutes& routes) {
    return PollAll(cluster, *routes, cluster.router->Watch(routes),
                   method::kPollLoad, load, on_progress)
        .status();
  }));
  if (live) return absl::OkStatus();
  return TableRegistry(cluster).ForgetWritesIfOnly(
      {load.table_ids().begin(), load.table_ids().end()});
}

}  // namespace

absl::StatusOr<std::shared_ptr<const SaveCall>> SaveCall::Begin(
    std::shared_ptr<Cluster> cluster, const std::string& name,
    const SaveOptions& options) {
  RETURN_IF_ERROR(CheckNames(name, options.tables));
  RETURN_IF_ERROR(CheckMetadata(options.metadata));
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
  RETURN_IF_ERROR(CheckIdle(*cluster_, cluster_->others(), ""));
  if (options.overwrite)
    RETURN_IF_ERROR(CheckIdle(*cluster_, cluster_->all(), checkpoint_.name));
  v1::SavePlan plan;
  plan.set_overwrite(options.overwrite);
  plan.set_attached_bytes(options.attachment.size());
  *plan.mutable_checkpoint() = ToProto(checkpoint_);
  plan.set_incremental(options.incremental);
  plan.mutable_metadata()->insert(options.metadata.begin(),
                                  options.metadata.end());
  for (const uint64_t id : ids) plan.add_tables()->set_id(id);
  for (const SlotMark& mark : cluster_->MarksToCheck())
    AddMark(*plan.mutable_seen(), mark);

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
      AskAll<v1::Checkpoint>(cluster_->first(), method::kPublishSave,
                             ToProto(checkpoint_), cluster_->Deadline()));
  return InfoOf(published[0]);
}

// A server that this misses finishes its part, which harms nothing.
void SaveCall::Cancel() const {
  for (const Cluster::Shards shards : {cluster_->others(), cluster_->first()}) {
    AskEach<v1::CancelSaveReply>(
        shards.In(*routes_), method::kCancelSave, ToProto(checkpoint_),
        std::min(cluster_->Deadline(), SteadyClock::now() + kCancelTimeout));
  }
}

absl::StatusOr<CheckpointInfo> Restore(Cluster& cluster,
                                       const std::string& name,
                                       const RestoreOptions& options,
                                       const OnProgress& on_progress) {
  RETURN_IF_ERROR(CheckNames(name, options.tables));
  v1::RestorePlan plan;
  plan.set_id(RandomId());
  plan.set_checkpoint(name);
  plan.mutable_tables()->Add(options.tables.begin(), options.tables.end());
  plan.set_weights_only(options.weights_only);
  plan.set_live(options.live);
  for (const std::string& table : cluster.known_tables.opened())
    plan.add_open_tables(table);
  // The files are read twice, so each phase is shown as half.
  const auto report = [&](uint64_t done, uint64_t total) {
    if (on_progress) on_progress(done / 2, total);
  };
  ASSIGN_OR_RETURN(const uint64_t bytes,
                   cluster.Rerouting([&](const SharedRoutes& routes) {
                     return CheckRestore(cluster, routes, plan, report);
                   }));

  v1::CommitRestoreRequest commit;
  commit.set_id(plan.id());
  ASSIGN_OR_RETURN(
      const auto decided,
      AskAll<v1::CommitRestoreReply>(cluster.first(), method::kCommitRestore,
                                     commit, cluster.Deadline()));
  RETURN_IF_ERROR(
      Within("the restore has begun to change the tables, and has not finished",
             FinishRestore(cluster, decided[0], options.live,
                           [&](uint64_t done, uint64_t) {
                             report(bytes + std::min(done, bytes), bytes);
                           })));
  report(2 * bytes, bytes);
  return InfoOf(decided[0].checkpoint());
}

absl::StatusOr<std::vector<CheckpointInfo>> ListCheckpoints(
    const Cluster& cluster) {
  std::vector<CheckpointInfo> infos;
  for (v1::ListCheckpointsRequest request;;
       request.set_after(infos.back().name)) {
    ASSIGN_OR_RETURN(const auto page,
                     AskAll<v1::ListCheckpointsReply>(
                         cluster.first(), method::kListCheckpoints, request,
                         cluster.Deadline()));
    if (page[0].checkpoints().empty()) return infos;
    for (const v1::Checkpoint& message : page[0].checkpoints()) {
      ASSIGN_OR_RETURN(infos.emplace_back(), InfoOf(message));
    }
  }
}

absl::Status DeleteCheckpoint(const Cluster& cluster, const std::string& name) {
  RETURN_IF_ERROR(CheckNames(name, {}));
  // In this order, since a restore passes from shard 0 to the others.
  for (const Cluster::Shards shards : {cluster.first(), cluster.others()})
    RETURN_IF_ERROR(CheckIdle(cluster, shards, name));
  v1::DeleteCheckpointRequest request;
  request.set_name(name);
  return AskAll<v1::DeleteCheckpointReply>(cluster.first(),
                                           method::kDeleteCheckpoint, request,
                                           cluster.Deadline())
      .status();
}

}  // namespace sherwood::internal
