#pragma once

#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "sherwood/admin.h"
#include "sherwood/checkpoint.h"
#include "sherwood/client_options.h"
#include "sherwood/group.h"
#include "sherwood/table.h"

namespace sherwood {

namespace internal {
struct AsyncResult;
struct Session;
}  // namespace internal

struct CreateOptions {
  bool exist_ok = true;  // Or else any table of the name is ALREADY_EXISTS.
};

// The arguments of Table::Pull and Table::Push, for calls over many tables.
struct PullBatch {
  Table table;
  std::span<const Key> keys;
  std::span<float> rows;
  PullOptions options;
};
struct PushBatch {
  Table table;
  std::span<const Key> keys;
  std::span<const float> gradients;
  PushOptions options;
};

// A pull in flight. It writes to the caller's buffers, so destroying it waits.
class [[nodiscard]] PendingPull {
 public:
  PendingPull(PendingPull&&) noexcept = default;
  PendingPull& operator=(PendingPull other) noexcept {
    result_.swap(other.result_);
    return *this;
  }
  ~PendingPull();

  absl::Status Wait() const;

 private:
  friend class Client;
  explicit PendingPull(std::shared_ptr<internal::AsyncResult> result)
      : result_(std::move(result)) {}

  std::shared_ptr<internal::AsyncResult> result_;
};

// A push in flight. It may be dropped: Client::Flush reports its failure.
class PendingPush {
 public:
  absl::Status Wait(Receipt* receipt = nullptr) const;

 private:
  friend class Client;
  explicit PendingPush(std::shared_ptr<internal::AsyncResult> result)
      : result_(std::move(result)) {}

  std::shared_ptr<internal::AsyncResult> result_;
};

// A connection to every server of a cluster. It is cheap to copy, and
// thread-safe. When the last copy and the last Table have gone, asynchronous
// calls are finished and the connections close.
//
// Once a process has connected, its forked children cannot use Sherwood: their
// calls fail at once.
class Client {
 public:
  // `servers` lists every shard, in any order, as in "a:7440,b:7440". One
  // that has a --unix-socket on this host may be listed as "unix:PATH".
  static absl::StatusOr<Client> Connect(const std::string& servers,
                                        const ClientOptions& options = {});

  Client(const Client&) = default;
  Client& operator=(const Client&) = default;

  // Opens the table if it exists with the same settings. If they differ, fails
  // with ALREADY_EXISTS and names them. A setting that has been altered is not
  // compared, and keeps its altered value.
  absl::StatusOr<Table> CreateTable(const TableConfig& config,
                                    const CreateOptions& options = {}) const;
  absl::StatusOr<Table> OpenTable(const std::string& name) const;

  // These cost one round trip, however many tables they cover. Batches may
  // share a table; a push then takes one step for each key, over all of them,
  // and they must agree on the learning rate.
  absl::Status Pull(std::span<const PullBatch> batches,
                    PullMode mode = PullMode::kTraining) const;
  absl::Status Push(std::span<const PushBatch> batches,
                    Receipt* receipt = nullptr) const;

  // The keys are copied. Rows, found flags, offsets and weights must stay valid
  // until the pull ends.
  PendingPull PullAsync(std::span<const PullBatch> batches,
                        PullMode mode = PullMode::kTraining) const;

  // Everything is copied. Calls in flight together run in no fixed order.
  PendingPush PushAsync(std::span<const PushBatch> batches) const;

  // Waits for the asynchronous calls that have started. Returns the first
  // failure among the pushes since the last Flush that nobody has waited for.
  absl::Status Flush() const;

  // Waits until all the group's workers have called this, and names those that
  // have not by the timeout. They form a new generation, which ends the last.
  absl::StatusOr<Group> JoinGroup(const GroupOptions& options) const;

  // Flushes, and fails if that does. The checkpoint holds every write that was
  // acknowledged to any client before this call, and none issued after it has
  // returned. Pulls and pushes go on meanwhile. ALREADY_EXISTS if the name is
  // taken, and is not to be overwritten.
  absl::StatusOr<PendingSave> BeginSave(const std::string& name,
                                        const SaveOptions& options = {}) const;
  absl::StatusOr<CheckpointInfo> Save(const std::string& name,
                                      const SaveOptions& options = {},
                                      const OnProgress& on_progress = {}) const;

  // Replaces the checkpoint's tables, and leaves others alone. The servers
  // first check the files, and a failure there changes nothing. Handles go on
  // working, and wait until the rows are in; writes from before fail with
  // ABORTED.
  absl::StatusOr<CheckpointInfo> Restore(
      const std::string& name, const RestoreOptions& options = {},
      const OnProgress& on_progress = {}) const;

  Admin admin() const;

 private:
  friend internal::Internals;
  explicit Client(std::shared_ptr<internal::Session> session)
      : session_(std::move(session)) {}

  std::shared_ptr<internal::Session> session_;
};

}  // namespace sherwood
