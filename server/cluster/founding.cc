#include "server/cluster/founding.h"

#include "core/random_id.h"
#include "core/status.h"
#include "server/cluster/presence.h"

namespace sherwood {
namespace {

constexpr char kIfEtcdIsLost[] =
    "If etcd has lost its data, any of the cluster's servers that still run "
    "put it back. If none do, `sherwood salvage` makes a checkpoint from their "
    "data directories";

// Servers of two versions cannot exchange batches. So the first of a new one
// waits until the old ones have stopped, and then stores the state in a form
// that keeps them out.
absl::Status Upgrade(Etcd& etcd, StateStore& store,
                     const StateStore::Version& stored) {
  const uint32_t version = Decoder(stored.encoded).GetVersion();
  if (version == kFormatVersion) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Etcd::Listing running, etcd.List(kServersFolder));
  if (running.count == 0) {
    ASSIGN_OR_RETURN(const bool won, store.Replace(stored, stored.state));
    if (won) return absl::OkStatus();
  }
  return absl::UnavailableError(
      absl::StrCat("the cluster's servers of format version ", version,
                   " to stop: they cannot run beside this one, of version ",
                   kFormatVersion));
}

}  // namespace

absl::StatusOr<SharedState> FindCluster(Etcd& etcd, const ServerFiles& files,
                                        const ClusterOptions& options,
                                        uint32_t slots) {
  ASSIGN_OR_RETURN(const auto ids, files.ReadIds());
  ASSIGN_OR_RETURN(const SharedState kept, files.ReadState());
  StateStore store(etcd);
  ASSIGN_OR_RETURN(auto stored, store.Read());
  if (stored->state == nullptr && ids)
    return absl::FailedPreconditionError(absl::StrCat(
        "the data directory belongs to a cluster, and etcd has no key ",
        store.key(), ": check --etcd and --cluster. ", kIfEtcdIsLost));
  while (stored->state == nullptr) {
    ClusterState first = {RandomId(), 1, 1, options.replicas};
    first.slots.resize(slots);
    RETURN_IF_ERROR(
        store.Replace(*stored, std::make_shared<const ClusterState>(first))
            .status());
    ASSIGN_OR_RETURN(stored, store.Read());
  }
  const ClusterState& state = *stored->state;
  if (state.slots.size() != slots || state.replicas != options.replicas)
    return Invalid("cluster '", options.name, "' was made with --slots ",
                   state.slots.size(), " --replicas ", state.replicas,
                   ", which all its servers must have");
  if (kept != nullptr && kept->id == state.id && kept->epoch > state.epoch)
    return absl::FailedPreconditionError(
        absl::StrCat("etcd has an older state of the cluster than the data "
                     "directory, as after a restore from a backup. ",
                     kIfEtcdIsLost));
  RETURN_IF_ERROR(Upgrade(etcd, store, *stored));
  return stored->state;
}

}  // namespace sherwood
