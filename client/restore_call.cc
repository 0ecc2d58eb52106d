#include "client/restore_call.h"

#include <set>

#include "absl/strings/str_join.h"
#include "client/checkpoint_calls.h"
#include "client/table_registry.h"
#include "client/transport/ask.h"
#include "client/transport/interruption.h"
#include "proto/methods.h"
#include "proto/table_codec.h"

namespace sherwood::internal {
namespace {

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

// Runs a restore's first phase, in which the servers check the files. Returns
// how many bytes the servers read.
absl::StatusOr<uint64_t> CheckRestore(const Cluster& cluster,
                                      const SharedRoutes& routes,
                                      v1::RestorePlan plan,
                                      const OnProgress& on_progress) {
  if (plan.live()) {
    ASSIGN_OR_RETURN(const auto first,
                     AskFirst<v1::Progress>(cluster, method::kCheckRestore,
                                            plan, cluster.Deadline()));
    *plan.mutable_replaced() = first.replaced();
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

// Runs the second phase, which loads the rows once shard 0 has committed to the
// restore.
absl::Status FinishRestore(Cluster& cluster,
                           const v1::CommitRestoreReply& decision, bool live,
                           const OnProgress& on_progress) {
  // A shard would take a table that is half renamed for the one to replace.
  RETURN_IF_ERROR(TableRegistry(cluster).FreeOldNames().status());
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

absl::StatusOr<CheckpointInfo> Restore(Cluster& cluster,
                                       const std::string& name,
                                       const RestoreOptions& options,
                                       const OnProgress& on_progress) {
  RETURN_IF_ERROR(CheckNames(name, options.tables));
  v1::RestorePlan plan;
  plan.set_id(RandomId());
  plan.set_checkpoint(name);
  for (const std::string& table : options.tables) {
    if (!options.new_names.contains(table)) plan.add_tables(table);
  }
  for (const auto& [saved, table] : options.new_names) {
    RETURN_IF_ERROR(CheckNames(name, {saved, table}));
    plan.add_tables(absl::StrCat(saved, ":", table));
  }
  plan.set_weights_only(options.weights_only);
  plan.set_live(options.live);
  for (const std::string& table : cluster.known_tables.opened())
    plan.add_open_tables(table);
  RETURN_IF_ERROR(TableRegistry(cluster).FreeOldNames().status());
  // The files are read twice, so each phase is shown as half.
  const auto report = [&](uint64_t done, uint64_t total) {
    if (on_progress) on_progress(done / 2, total);
  };
  ASSIGN_OR_RETURN(const uint64_t bytes,
                   cluster.Rerouting([&](const SharedRoutes& routes) {
                     return CheckRestore(cluster, routes, plan, report);
                   }));

  if (Interruption::AskedNow()) return absl::CancelledError("interrupted");
  v1::CommitRestoreRequest commit;
  commit.set_id(plan.id());
  ASSIGN_OR_RETURN(const auto decided, AskFirst<v1::CommitRestoreReply>(
                                           cluster, method::kCommitRestore,
                                           commit, cluster.Deadline()));
  RETURN_IF_ERROR(
      Within("the restore has begun to change the tables, and has not finished",
             FinishRestore(cluster, decided, options.live,
                           [&](uint64_t done, uint64_t) {
                             report(bytes + std::min(done, bytes), bytes);
                           })));
  report(2 * bytes, bytes);
  return InfoOf(decided.checkpoint());
}

}  // namespace sherwood::internal
