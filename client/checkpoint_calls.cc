#include "client/checkpoint_calls.h"

#include <set>
#include <thread>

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
    const Cluster& cluster, const char* method,
    const google::protobuf::MessageLite& request,
    const OnProgress& on_progress) {
  struct Watch {
    std::pair<uint64_t, uint64_t> reached;
    SteadyClock::time_point deadline;
  };
  const auto start = SteadyClock::now();
  std::vector<Watch> watches(cluster.shards.size(), {{}, cluster.Deadline()});
  while (true) {
    ASSIGN_OR_RETURN(auto replies,
                     AskAll<v1::Progress>(cluster.shards, method, request,
                                          cluster.Deadline()));
    uint64_t done_bytes = 0;
    uint64_t total_bytes = 0;
    for (size_t shard = 0; shard < replies.size(); ++shard) {
      const v1::Progress& reply = replies[shard];
      done_bytes += reply.done_bytes();
      total_bytes += reply.total_bytes();
      const std::pair reached(reply.done_bytes(), reply.activity());
      if (reply.finished() || reached != watches[shard].reached) {
        watches[shard] = {reached, cluster.Deadline()};
      } else if (SteadyClock::now() > watches[shard].deadline) {
        return absl::DeadlineExceededError(
            cluster.shards[shard]->address() +
            ": timed out: it is making no progress");
      }
    }
    if (on_progress) on_progress(done_bytes, total_bytes);
    if (std::ranges::all_of(replies, &v1::Progress::finished)) return replies;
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
absl::Status CheckIdle(const Cluster& cluster, Channels shards,
                       const std::string& checkpoint) {
  v1::CheckIdleRequest request;
  request.set_checkpoint(checkpoint);
  return AskAll<v1::CheckIdleReply>(shards, method::kCheckIdle, request,
                                    cluster.Deadline())
      .status();
}

// A restore's first phase. Returns how many bytes the servers read.
absl::StatusOr<uint64_t> CheckRestore(const Cluster& cluster,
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
                   PollAll(cluster, method::kCheckRestore, plan, on_progress));
  uint64_t bytes = 0;
  for (size_t shard = 0; shard < checks.size(); ++shard) {
    bytes += checks[shard].total_bytes();
    if (checks[shard].checkpoint_id() == checks[0].checkpoint_id()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(cluster.shards[shard]->address(), ": its checkpoint '",
                     plan.checkpoint(),
                     "' is not the one that shard 0 has; all servers must "
                     "share one --checkpoint-dir"));
  }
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
  RETURN_IF_ERROR(
      PollAll(cluster, method::kPollLoad, load, on_progress).status());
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
  auto call = std::make_shared<const SaveCall>(std::move(cluster),
                                               CheckpointRef{name, RandomId()});
  RETURN_IF_ERROR(call->Start(options));
  return call;
}

absl::Status SaveCall::Start(const SaveOptions& options) const {
  ASSIGN_OR_RETURN(const std::vector<uint64_t> ids,
                   TableRegistry(*cluster_).IdsOf(
                       {options.tables.begin(), options.tables.end()}));
  if (ids.empty())
    return absl::FailedPreconditionError("there are no tables to save");
  RETURN_IF_ERROR(CheckIdle(*cluster_, cluster_->others(), ""));
  v1::SavePlan plan;
  *plan.mutable_checkpoint() = ToProto(checkpoint_);
  plan.set_incremental(options.incremental);
  plan.mutable_metadata()->insert(options.metadata.begin(),
                                  options.metadata.end());
  for (const uint64_t id : ids) plan.add_tables()->set_id(id);
  for (const SlotMark& mark : cluster_->MarksToCheck())
    AddMark(*plan.mutable_seen(), mark);

  const auto deadline = cluster_->Deadline();
  const auto decided = AskAll<v1::SavePlan>(cluster_->first(),
                                            method::kBeginSave, plan, deadline);
  const absl::Status status =
      decided.ok()
          ? AskAll<v1::SavePlan>(cluster_->others(), method::kBeginSave,
                                 decided->front(), deadline)
                .status()
          : decided.status();
  if (!status.ok()) Cancel();
  return status;
}

absl::StatusOr<CheckpointInfo> SaveCall::Wait(
    const OnProgress& on_progress) const {
  absl::StatusOr<CheckpointInfo> info = Finish(on_progress);
  if (!info.ok()) Cancel();
  return info;
}

absl::StatusOr<CheckpointInfo> SaveCall::Finish(
    const OnProgress& on_progress) const {
  const v1::CheckpointRef request = ToProto(checkpoint_);
  RETURN_IF_ERROR(
      PollAll(*cluster_, method::kPollSave, request, on_progress).status());
  ASSIGN_OR_RETURN(
      const auto published,
      AskAll<v1::Checkpoint>(cluster_->first(), method::kPublishSave, request,
                             cluster_->Deadline()));
  return InfoOf(published[0]);
}

// A server that this misses finishes its part, which harms nothing.
void SaveCall::Cancel() const {
  for (const Channels shards : {cluster_->others(), cluster_->first()}) {
    AskEach<v1::CancelSaveReply>(
        shards, method::kCancelSave, ToProto(checkpoint_),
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
  // The files are read twice, so each phase is shown as half.
  const auto report = [&](uint64_t done, uint64_t total) {
    if (on_progress) on_progress(done / 2, total);
  };
  ASSIGN_OR_RETURN(const uint64_t bytes, CheckRestore(cluster, plan, report));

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
  for (const Channels shards : {cluster.first(), cluster.others()})
    RETURN_IF_ERROR(CheckIdle(cluster, shards, name));
  v1::DeleteCheckpointRequest request;
  request.set_name(name);
  return AskAll<v1::DeleteCheckpointReply>(cluster.first(),
                                           method::kDeleteCheckpoint, request,
                                           cluster.Deadline())
      .status();
}

}  // namespace sherwood::internal
