// The public classes. Each method hands its work to a call or to the registry.

#include "sherwood/client.h"

#include "client/calls/pull_call.h"
#include "client/calls/write_call.h"
#include "client/membership.h"
#include "client/restore_call.h"
#include "client/save_call.h"
#include "client/table_registry.h"

namespace sherwood {
namespace {

using internal::AsyncResult;
using internal::CheckNotForked;
using internal::Internals;
using internal::PullCall;
using internal::Session;
using internal::TableRegistry;
using internal::WriteCall;

absl::Status PullNow(const Session& session, std::span<const PullBatch> batches,
                     PullMode mode) {
  ASSIGN_OR_RETURN(const auto call,
                   PullCall::Prepare(session.cluster, batches, mode));
  return call->Run(session.cluster->Deadline());
}

absl::Status WriteNow(const Session& session, WriteKind kind,
                      std::span<const PushBatch> batches, Receipt* receipt) {
  Internals::Fill(receipt, nullptr);
  ASSIGN_OR_RETURN(const auto call,
                   WriteCall::Prepare(session.cluster, kind, batches));
  Internals::Fill(receipt, call);
  return call->Run(session.cluster->Deadline());
}

absl::Status WriteNow(WriteKind kind, const PushBatch& batch,
                      Receipt* receipt) {
  return WriteNow(*Internals::Of(batch.table).session, kind, {&batch, 1},
                  receipt);
}

absl::StatusOr<Table> HandleOn(const std::shared_ptr<Session>& session,
                               absl::StatusOr<TableRecord> record) {
  RETURN_IF_ERROR(record.status());
  session->cluster->known_tables.NoteOpened(record->config.name);
  return Internals::Make(
      {session, std::make_shared<const TableRecord>(*std::move(record))});
}

absl::Status Await(const std::shared_ptr<AsyncResult>& result) {
  RETURN_IF_ERROR(CheckNotForked());
  return result ? result->status.get()
                : absl::FailedPreconditionError(
                      "the pending call has been moved from");
}

}  // namespace

absl::StatusOr<Client> Client::Connect(const std::string& servers,
                                       const ClientOptions& options) {
  ASSIGN_OR_RETURN(auto cluster, internal::Cluster::Connect(servers, options));
  return Client(internal::MakeForkSafe<Session>(std::move(cluster)));
}

absl::StatusOr<Table> Client::CreateTable(const TableConfig& config,
                                          const CreateOptions& options) const {
  return HandleOn(
      session_,
      TableRegistry(*session_->cluster).Create(config, options.exist_ok));
}

absl::StatusOr<Table> Client::OpenTable(const std::string& name) const {
  return HandleOn(session_, TableRegistry(*session_->cluster).Open(name));
}

absl::Status Client::Pull(std::span<const PullBatch> batches,
                          PullMode mode) const {
  return PullNow(*session_, batches, mode);
}

absl::Status Client::Push(std::span<const PushBatch> batches,
                          Receipt* receipt) const {
  return WriteNow(*session_, WriteKind::kPush, batches, receipt);
}

PendingPull Client::PullAsync(std::span<const PullBatch> batches,
                              PullMode mode) const {
  const auto result = std::make_shared<AsyncResult>();
  auto call = PullCall::Prepare(session_->cluster, batches, mode);
  if (call.ok()) {
    session_->workers.Submit([result, call = std::shared_ptr(*std::move(call)),
                              deadline = session_->cluster->Deadline()] {
      result->promise.set_value(call->Run(deadline));
    });
  } else {
    result->promise.set_value(call.status());
  }
  return PendingPull(result);
}

PendingPush Client::PushAsync(std::span<const PushBatch> batches) const {
  const auto result = std::make_shared<AsyncResult>();
  result->unreported = session_->unreported;
  const auto finish = [result](const absl::Status& status) {
    if (!status.ok() && CheckNotForked().ok())
      result->failure_number = result->unreported->Add(status);
    result->promise.set_value(status);
  };
  const auto call =
      WriteCall::Prepare(session_->cluster, WriteKind::kPush, batches);
  if (call.ok()) {
    result->write = *call;
    session_->workers.Submit(
        [finish, call = *call, deadline = session_->cluster->Deadline()] {
          finish(call->Run(deadline));
        });
  } else {
    finish(call.status());
  }
  return PendingPush(result);
}

absl::Status Client::Flush() const {
  RETURN_IF_ERROR(CheckNotForked());
  session_->workers.Drain();
  return session_->unreported->Take();
}

absl::StatusOr<Group> Client::JoinGroup(const GroupOptions& options) const {
  ASSIGN_OR_RETURN(auto membership,
                   internal::Membership::Join(session_->cluster, options));
  return Group(std::move(membership));
}

absl::Status Group::Push(std::span<const PushBatch> batches,
                         Receipt* receipt) const {
  return membership_->Push(batches, receipt);
}

absl::Status Group::Leave() const { return membership_->Leave(); }

absl::StatusOr<PendingSave> Client::BeginSave(
    const std::string& name, const SaveOptions& options) const {
  RETURN_IF_ERROR(Within("not saving, since a push failed", Flush()));
  ASSIGN_OR_RETURN(auto call,
                   internal::SaveCall::Begin(session_->cluster, name, options));
  return PendingSave(std::move(call));
}

absl::StatusOr<CheckpointInfo> Client::Save(
    const std::string& name, const SaveOptions& options,
    const OnProgress& on_progress) const {
  ASSIGN_OR_RETURN(const PendingSave save, BeginSave(name, options));
  return save.Wait(on_progress);
}

absl::StatusOr<CheckpointInfo> Client::Restore(
    const std::string& name, const RestoreOptions& options,
    const OnProgress& on_progress) const {
  RETURN_IF_ERROR(CheckNotForked());
  session_->workers.Drain();
  return internal::Restore(*session_->cluster, name, options, on_progress);
}

absl::StatusOr<CheckpointInfo> PendingSave::Wait(
    const OnProgress& on_progress) const {
  return call_ ? call_->Wait(on_progress)
               : absl::FailedPreconditionError(
                     "the pending save has been moved from");
}

Admin Client::admin() const { return Admin(session_->cluster); }

PendingPull::~PendingPull() {
  if (result_ != nullptr) Wait().IgnoreError();
}

absl::Status PendingPull::Wait() const { return Await(result_); }

absl::Status PendingPush::Wait(Receipt* receipt) const {
  absl::Status status = Await(result_);
  if (result_ == nullptr || !CheckNotForked().ok()) return status;
  result_->unreported->Remove(result_->failure_number);
  Internals::Fill(receipt, result_->write);
  return status;
}

const TableConfig& Table::config() const { return table_->record->config; }

absl::Status Table::Pull(std::span<const Key> keys, std::span<float> rows,
                         PullMode mode, const PullOptions& options) const {
  const PullBatch batch = {*this, keys, rows, options};
  return PullNow(*table_->session, {&batch, 1}, mode);
}

absl::Status Table::Push(std::span<const Key> keys,
                         std::span<const float> gradients,
                         const PushOptions& options, Receipt* receipt) const {
  return WriteNow(WriteKind::kPush, {*this, keys, gradients, options}, receipt);
}

absl::Status Table::Assign(std::span<const Key> keys,
                           std::span<const float> rows,
                           Receipt* receipt) const {
  return WriteNow(WriteKind::kAssign, {*this, keys, rows}, receipt);
}

absl::Status Table::Erase(std::span<const Key> keys, Receipt* receipt) const {
  return WriteNow(WriteKind::kErase, {*this, keys}, receipt);
}

absl::StatusOr<uint64_t> Table::Size() const {
  const absl::StatusOr<TableInfo> info =
      TableRegistry(*table_->session->cluster).Describe(table_->record);
  RETURN_IF_ERROR(internal::InTable(*table_->record, info.status()));
  return info->rows;
}

Outcome Receipt::outcome() const {
  return call_ ? call_->outcome() : Outcome::kNotApplied;
}

uint64_t Receipt::overflowed_rows() const {
  return call_ ? call_->overflowed_rows() : 0;
}

std::map<std::string, std::vector<Key>> Receipt::turned_away() const {
  if (call_ == nullptr) return {};
  return call_->turned_away();
}

absl::Status Receipt::Resume() {
  return call_ ? call_->Resume()
               : absl::FailedPreconditionError(
                     "there is no write to resume: none was made, or its input "
                     "was refused");
}

}  // namespace sherwood
