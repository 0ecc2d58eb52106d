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
  // If this is false, creating a table that exists fails with ALREADY_EXISTS.
  bool exist_ok = true;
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

// A push in flight. It need not be waited for, since Client::Flush reports its
// failure.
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
  // `servers` lists every shard, in any order, as in "a:7440,b:7440". A server
  // with a --unix-socket on this host may be listed as "unix:PATH".
  static absl::StatusOr<Client> Connect(const std::string& servers,
                                        const ClientOptions& options = {});

  Client(const Client&) = default;
  Client& operator=(const Client&) = default;

  // Creates a table, or opens it if it exists with the same settings. If the
  // settings differ, this fails with ALREADY_EXISTS and names them. A setting
  // that has been altered is not compared, and keeps its altered value.
  absl::StatusOr<Table> CreateTable(const TableConfig& config,
                                    const CreateOptions& options = {}) const;
  absl::StatusOr<Table> OpenTable(const std::string& name) const;

  // These pull or push for any number of tables in one round trip. Batches may
  // share a table. A push then takes one step for each key over all of those
  // batches, which must agree on the learning rate.
  absl::Status Pull(std::span<const PullBatch> batches,
                    PullMode mode = PullMode::kTraining) const;
  absl::Status Push(std::span<const PushBatch> batches,
                    Receipt* receipt = nullptr) const;

  // Starts a pull, and copies its keys. Rows, found flags, offsets and weights
  // must stay valid until the pull ends.
  PendingPull PullAsync(std::span<const PullBatch> batches,
                        PullMode mode = PullMode::kTraining) const;

  // Starts a push, and copies all its input. Calls in flight together run in no
  // fixed order.
  PendingPush PushAsync(std::span<const PushBatch> batches) const;

  // Waits for the asynchronous calls that have started. Of the pushes since the
  // last Flush that nobody has waited for, it returns the first failure.
  absl::Status Flush() const;

  // Joins a group for synchronous training. It waits until all the workers have
  // called this, and at the timeout names those that have not. Each join starts
  // a new generation of the group, and ends the one before.
  absl::StatusOr<Group> JoinGroup(const GroupOptions& options) const;

  // Flushes, and then starts a checkpoint unless the flush failed. The
  // checkpoint holds every write that was acknowledged to any client before
  // this call, and none that is issued after it has returned. Pulls and pushes
  // go on meanwhile. Fails with ALREADY_EXISTS if the name is taken and
  // `overwrite` is not set.
  absl::StatusOr<PendingSave> BeginSave(const std::string& name,
                                        const SaveOptions& options = {}) const;
  // Calls BeginSave, and waits for the checkpoint.
  absl::StatusOr<CheckpointInfo> Save(const std::string& name,
                                      const SaveOptions& options = {},
                                      const OnProgress& on_progress = {}) const;

  // Replaces tables with those in a checkpoint, and leaves other tables alone.
  // The servers first check the files, and a failure there changes nothing.
  // Handles go on working, and their calls wait until the rows are loaded.
  // Writes that began before the restore fail with ABORTED.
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
