#include "server/main/shard_server.h"

#include <spdlog/spdlog.h>

#include "base/status.h"
#include "os/location.h"
#include "s3/s3_store.h"
#include "server/cluster/founding.h"
#include "server/service/admin_service.h"
#include "server/service/checkpoints_service.h"
#include "server/service/feed_service.h"
#include "server/service/rows_service.h"

namespace sherwood {

ShardServer::ShardServer(const ServerFlags& flags, Disks disks)
    : flags_(flags),
      disks_(disks),
      shard_(flags.shard,
             flags.cluster.elastic()
                 ? SlotMap::Unassigned(flags.slots)
                 : SlotMap::Fixed(flags.slots, flags.shards),
             SystemMicros),
      engine_(shard_, flags.threads),
      groups_(engine_, flags.memory.step_bytes(),
              flags.memory.limit_bytes / 6) {
  for (uint32_t slot = 0; slot < flags.slots; ++slot)
    shard_.slot(slot).LimitWriters(
        flags.memory.WritersPerSlot(shard_.stored().own_slots.size()));
}

absl::Status ShardServer::Recover(Pause pause) {
  const auto start = SteadyClock::now();
  shard_.memory().SetLimits(flags_.memory.ForRecovery());
  ASSIGN_OR_RETURN(durability_,
                   Durability::Open(disks_.data, flags_.durability, engine_));
  engine_.room_maker().BeforeLoad();
  const std::vector<Catalog::Table> tables = shard_.catalog().List();
  uint64_t rows = 0;
  for (const Catalog::Table& table : tables) rows += shard_.Usage(*table).rows;
  if (!tables.empty()) {
    spdlog::info(
        "recovered {} tables and {} rows in {:.1f} s", tables.size(), rows,
        std::chrono::duration<double>(SteadyClock::now() - start).count());
  }
  return flags_.cluster.elastic() ? OpenNode(pause) : absl::OkStatus();
}

absl::Status ShardServer::OpenNode(Pause pause) {
  const ClusterOptions& options = flags_.cluster;
  RETURN_IF_ERROR(internal::Identity::Load(options.to_peers).status());
  ASSIGN_OR_RETURN(etcd_, Etcd::Open(options));
  const ServerFiles files(disks_.data, flags_.durability.data_dir);
  absl::StatusOr<SharedState> state;
  for (int tries = 0;; ++tries) {
    state = FindCluster(*etcd_, files, options, flags_.slots);
    if (!absl::IsUnavailable(state.status())) break;
    if (tries % 40 == 4)
      spdlog::warn("waiting for {}", std::string(state.status().message()));
    if (!pause(std::chrono::milliseconds(250)))
      return absl::CancelledError("stopped while waiting for etcd");
  }
  RETURN_IF_ERROR(state.status());
  ASSIGN_OR_RETURN(const uint64_t id, flags_.durability.data_dir.empty()
                                          ? shard_.process_id()
                                          : files.Enroll((*state)->id));
  node_ = std::make_unique<Node>(*etcd_, options, flags_.memory, files, id,
                                 engine_, *durability_);
  return node_->Adopt(*state);
}

absl::StatusOr<std::vector<HostedService>> ShardServer::Start(
    RpcMetrics& metrics) {
  RETURN_IF_ERROR(OpenCheckpoints());
  sweeper_.emplace(engine_, *durability_);
  // Some of an elastic server's administration waits for etcd, or for copies.
  std::vector<HostedService> services = {
      {RowsService(engine_, *durability_, groups_, flags_.memory, metrics),
       flags_.threads},
      {AdminService(engine_, *durability_, groups_, flags_.memory, metrics,
                    node_.get()),
       node_ ? 4U : 1U},
      {CheckpointsService(checkpoints_.get()), 1},
      {FeedService(shard_, flags_.memory, metrics), (flags_.threads + 3) / 4}};
  if (node_) services.push_back({node_->PeersService(), flags_.threads});
  return services;
}

absl::Status ShardServer::OpenCheckpoints() {
  if (flags_.checkpoint_dir.empty()) {
    if (std::ranges::none_of(shard_.catalog().List(),
                             &Catalog::Entry::needs_load))
      return absl::OkStatus();
    return Invalid(
        "a restore was cut short, and finishing it needs --checkpoint-dir");
  }
  ASSIGN_OR_RETURN(auto store, OpenStore());
  checkpoints_ = std::make_unique<Checkpoints>(
      engine_, CheckpointDirectory(std::move(store)), *durability_);
  if (flags_.checkpoint_seconds > 0)
    schedule_.emplace(*checkpoints_, flags_.checkpoint_seconds,
                      flags_.keep_checkpoints);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<BlobStore>> ShardServer::OpenStore() {
  const std::string& location = flags_.checkpoint_dir;
  if (!IsOnS3(location)) {
    if (!flags_.checkpoint_dir_on_demand)
      RETURN_IF_ERROR(MakeDirectories(disks_.checkpoints, location));
    return FileStore(disks_.checkpoints, location,
                     flags_.checkpoint_dir_on_demand);
  }
  ASSIGN_OR_RETURN(auto store, s3::OpenStore(location));
  // A wrong setting should show now, and yet S3 must not keep a server down.
  store_probe_ = std::jthread([store] {
    if (const absl::Status listed = store->Folders().status(); !listed.ok())
      spdlog::error("saves will fail until this is mended: {}",
                    std::string(listed.message()));
  });
  return store;
}

void ShardServer::Interrupt() {
  groups_.Stop();
  if (node_) node_->Leave();
}

void ShardServer::StopWork() {
  sweeper_.reset();
  schedule_.reset();
  checkpoints_ = nullptr;
  store_probe_ = {};
}

}  // namespace sherwood
