#include "server/service/checkpoints_service.h"

#include "core/settings.h"
#include "proto/methods.h"
#include "proto/table_codec.h"
#include "server/service/progress_reply.h"
#include "server/service/shard_checks.h"
#include "server/service/unary.h"
#include "sherwood/v1/checkpoints.pb.h"

namespace sherwood {

template <>
inline constexpr size_t kMaxBytesOf<v1::AttachedPiece> =
    kAttachedPieceBytes + kMaxHeadBytes;

namespace {

// A page of checkpoints ends then, so that a slow store times no call out.
constexpr std::chrono::seconds kListingTime{1};

v1::Checkpoint ToReply(const std::string& name,
                       const absl::StatusOr<Manifest>& manifest) {
  v1::Checkpoint reply;
  reply.set_name(name);
  reply.set_code(manifest.status().raw_code());
  reply.set_message(std::string(manifest.status().message()));
  if (!manifest.ok()) return reply;
  reply.set_time_us(manifest->time_us);
  reply.set_bytes(manifest->bytes());
  reply.mutable_metadata()->insert(manifest->metadata.begin(),
                                   manifest->metadata.end());
  for (const Manifest::Table& saved : manifest->tables) {
    v1::Checkpoint::Table& table = *reply.add_tables();
    *table.mutable_config() = ToProto(saved.config);
    table.set_rows(saved.usage.rows);
    table.set_base(saved.base.name);
  }
  return reply;
}

absl::StatusOr<v1::CheckIdleReply> CheckIdle(
    Checkpoints& checkpoints, const v1::CheckIdleRequest& request) {
  RETURN_IF_ERROR(checkpoints.CheckIdle(request.checkpoint()));
  return v1::CheckIdleReply();
}

absl::StatusOr<v1::SavePlan> BeginSave(Checkpoints& checkpoints,
                                       const v1::SavePlan& request) {
  RETURN_IF_ERROR(CheckHasSeen(checkpoints.shard, request.seen()));
  SavePlan plan = {FromProto(request.checkpoint()),
                   request.time_us(),
                   request.incremental(),
                   {request.metadata().begin(), request.metadata().end()}};
  plan.map_epoch = request.slot_map_epoch();
  plan.overwrite = request.overwrite();
  plan.attached_bytes = request.attached_bytes();
  plan.base = request.base();
  plan.job = request.job();
  for (const v1::SavePlan::Table& table : request.tables())
    plan.tables.push_back({table.id(), FromProto(table.base())});
  const MutexLock lock(checkpoints.choosing);
  ASSIGN_OR_RETURN(plan, checkpoints.saver.Begin(plan));
  v1::SavePlan reply = request;
  reply.set_time_us(plan.time_us);
  reply.clear_tables();
  for (const auto& [id, base, restore_id] : plan.tables) {
    v1::SavePlan::Table& table = *reply.add_tables();
    table.set_id(id);
    *table.mutable_base() = ToProto(base);
  }
  return reply;
}

absl::StatusOr<v1::WriteAttachedReply> WriteAttached(
    Checkpoints& checkpoints, const v1::AttachedPiece& request) {
  RETURN_IF_ERROR(checkpoints.directory.WriteAttached(
      FromProto(request.checkpoint()), request.number(),
      std::as_bytes(std::span(request.data()))));
  return v1::WriteAttachedReply();
}

absl::StatusOr<v1::ReadAttachedReply> ReadAttached(
    Checkpoints& checkpoints, const v1::ReadAttachedRequest& request) {
  const CheckpointDirectory& directory = checkpoints.directory;
  const CheckpointRef asked = FromProto(request.checkpoint());
  ASSIGN_OR_RETURN(const Manifest manifest, directory.Read(asked.name));
  if (asked.id != 0 && asked.id != manifest.id)
    return absl::AbortedError(absl::StrCat(
        "checkpoint '", asked.name, "' was overwritten while it was read"));
  v1::ReadAttachedReply reply;
  reply.set_attached_bytes(manifest.attached_bytes);
  v1::AttachedPiece& piece = *reply.mutable_piece();
  *piece.mutable_checkpoint() = ToProto(CheckpointRef{asked.name, manifest.id});
  piece.set_number(request.number());
  if (manifest.attached_bytes == 0) return reply;
  ASSIGN_OR_RETURN(
      const auto bytes,
      directory.ReadAttached(asked.name, manifest, request.number()));
  piece.set_data(bytes.data(), bytes.size());
  return reply;
}

absl::StatusOr<v1::Progress> PollSave(Checkpoints& checkpoints,
                                      const v1::CheckpointRef& request) {
  return ProgressReply(checkpoints.saver.Poll(FromProto(request)));
}

absl::StatusOr<v1::Checkpoint> PublishSave(Checkpoints& checkpoints,
                                           const v1::CheckpointRef& request) {
  ASSIGN_OR_RETURN(const Manifest manifest,
                   checkpoints.directory.Publish(FromProto(request)));
  return ToReply(request.name(), manifest);
}

absl::StatusOr<v1::CancelSaveReply> CancelSave(
    Checkpoints& checkpoints, const v1::CheckpointRef& request) {
  RETURN_IF_ERROR(checkpoints.saver.Cancel(FromProto(request)));
  return v1::CancelSaveReply();
}

absl::StatusOr<v1::Progress> CheckRestore(Checkpoints& checkpoints,
                                          const v1::RestorePlan& request) {
  return ProgressReply(checkpoints.restorer.Check(
      {request.id(),
       request.checkpoint(),
       {request.tables().begin(), request.tables().end()},
       request.weights_only(),
       request.live(),
       {request.replaced().begin(), request.replaced().end()},
       {request.open_tables().begin(), request.open_tables().end()},
       request.confirm()}));
}

absl::StatusOr<v1::CommitRestoreReply> CommitRestore(
    Checkpoints& checkpoints, const v1::CommitRestoreRequest& request) {
  RETURN_IF_ERROR(CheckDecides(checkpoints.shard));
  const MutexLock lock(checkpoints.choosing);
  ASSIGN_OR_RETURN(const Restorer::Decision decision,
                   checkpoints.restorer.Commit(request.id()));
  v1::CommitRestoreReply reply;
  *reply.mutable_checkpoint() =
      ToReply(decision.checkpoint.name, decision.manifest);
  for (const TableRecord& record : decision.records)
    *reply.add_records() = ToProto(record);
  return reply;
}

absl::StatusOr<v1::Progress> PollLoad(Checkpoints& checkpoints,
                                      const v1::PollLoadRequest& request) {
  const std::vector<uint64_t> ids(request.table_ids().begin(),
                                  request.table_ids().end());
  return ProgressReply(checkpoints.loader.Poll(ids));
}

absl::StatusOr<v1::ListCheckpointsReply> ListCheckpoints(
    Checkpoints& checkpoints, const v1::ListCheckpointsRequest& request) {
  v1::ListCheckpointsReply reply;
  size_t bytes = 0;
  std::set<CheckpointRef> sound;
  const auto deadline = SteadyClock::now() + kListingTime;
  const auto add = [&](const std::string& name,
                       absl::StatusOr<Manifest> manifest) {
    if (manifest.ok()) {
      const absl::Status chain =
          checkpoints.directory.CheckChain({name, manifest->id}, sound);
      if (!chain.ok()) manifest = chain;
    }
    bytes +=
        (*reply.add_checkpoints() = ToReply(name, manifest)).ByteSizeLong();
    return bytes <= kMaxHeadBytes && SteadyClock::now() < deadline;
  };
  RETURN_IF_ERROR(checkpoints.directory.ForEach(add, request.after()));
  return reply;
}

absl::StatusOr<v1::DeleteCheckpointReply> DeleteCheckpoint(
    Checkpoints& checkpoints, const v1::DeleteCheckpointRequest& request) {
  RETURN_IF_ERROR(checkpoints.Delete(request.name()));
  return v1::DeleteCheckpointReply();
}

}  // namespace

Service CheckpointsService(Checkpoints* checkpoints) {
  const auto handler = [checkpoints](auto* function) {
    return HandlerIf(checkpoints, function,
                     "the server was started with no --checkpoint-dir");
  };
  return {
      {method::kCheckIdle, {Role::kWriter, handler(CheckIdle)}},
      {method::kBeginSave, {Role::kWriter, handler(BeginSave)}},
      {method::kWriteAttached, {Role::kWriter, handler(WriteAttached)}},
      {method::kReadAttached,
       {Role::kReader, handler(ReadAttached),
        [](const Rope&) { return kAttachedPieceBytes; }}},
      {method::kPollSave, {Role::kWriter, handler(PollSave)}},
      {method::kPublishSave, {Role::kWriter, handler(PublishSave)}},
      {method::kCancelSave, {Role::kWriter, handler(CancelSave)}},
      {method::kCheckRestore, {Role::kWriter, handler(CheckRestore)}},
      {method::kCommitRestore, {Role::kWriter, handler(CommitRestore)}},
      {method::kPollLoad, {Role::kWriter, handler(PollLoad)}},
      {method::kListCheckpoints, {Role::kReader, handler(ListCheckpoints)}},
      {method::kDeleteCheckpoint, {Role::kWriter, handler(DeleteCheckpoint)}}};
}

}  // namespace sherwood
