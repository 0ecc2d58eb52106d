#include "server/cluster/founding.h"

#include "base/random_id.h"
#include "base/status.h"
#include "server/cluster/presence.h"

namespace sherwood {
namespace {

// Servers that still run put back a state that etcd has lost.
absl::Status AwaitOthers(Etcd& etcd, const absl::Status& otherwise) {
  ASSIGN_OR_RETURN(const Etcd::Listing running, etcd.List(kServersFolder));
  if (running.count == 0) return otherwise;
  return absl::UnavailableError(
      "the running servers to put back the cluster's state, which etcd has "
      "lost: `sherwood status` says what they need");
}

absl::Status Forgotten(const std::string& how) {
  return absl::FailedPreconditionError(
      how +
      ". If etcd has lost its data, `sherwood salvage` makes a checkpoint from "
      "the servers' data directories");
}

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
  // The file is only a copy, and is soon written again.
  const SharedState kept = files.ReadState().value_or(nullptr);
  StateStore store(etcd);
  ASSIGN_OR_RETURN(auto stored, store.Read());
  if (stored->state == nullptr)
    RETURN_IF_ERROR(AwaitOthers(
        etcd, ids ? Forgotten("the data directory belongs to a cluster, and "
                              "etcd has no key " +
                              store.key() + ": check --etcd and --cluster")
                  : absl::OkStatus()));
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
    return AwaitOthers(etcd, Forgotten("etcd has an older state of the cluster "
                                       "than the data directory"));
  RETURN_IF_ERROR(Upgrade(etcd, store, *stored));
  return stored->state;
}

}  // namespace sherwood
