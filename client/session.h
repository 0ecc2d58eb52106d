// The state behind the public handles.

#pragma once

#include <future>
#include <iostream>
#include <memory>

#include "client/calls/unreported.h"
#include "client/calls/worker_pool.h"
#include "client/cluster.h"
#include "core/table_record.h"
#include "sherwood/client.h"

namespace sherwood::internal {

struct AsyncResult {
  std::promise<absl::Status> promise;
  const std::shared_future<absl::Status> status = promise.get_future();
  // The rest is set only for a push.
  std::shared_ptr<WriteCall> write;
  std::shared_ptr<Unreported> unreported;
  uint64_t failure_number = 0;
};

// Calls hold the cluster and never the session, so that a worker is never the
// one to destroy the workers.
struct Session {
  explicit Session(std::shared_ptr<Cluster> connected)
      : cluster(std::move(connected)),
        workers(cluster->options.max_async_calls) {}

  // No push fails in silence, even if the program never flushes.
  ~Session() {
    workers.Drain();
    if (const absl::Status failure = unreported->Take(); !failure.ok())
      std::cerr << "sherwood: a push that nobody waited for failed: " << failure
                << "\n";
  }

  const std::shared_ptr<Cluster> cluster;
  const std::shared_ptr<Unreported> unreported = std::make_shared<Unreported>();
  WorkerPool workers;
};

struct OpenTable {
  std::shared_ptr<Session> session;
  std::shared_ptr<const TableRecord> record;
};

// Lets the library reach the private members of its public classes.
struct Internals {
  static Table Make(OpenTable table) {
    return Table(std::make_shared<const OpenTable>(std::move(table)));
  }
  static const OpenTable& Of(const Table& table) { return *table.table_; }
  static const Session& Of(const Client& client) { return *client.session_; }
  static void Fill(Receipt* receipt, std::shared_ptr<WriteCall> call) {
    if (receipt != nullptr) receipt->call_ = std::move(call);
  }
};

}  // namespace sherwood::internal
