#pragma once

#include <memory>
#include <string>

#include "client/cluster.h"
#include "sherwood/checkpoint.h"

namespace sherwood::internal {

// One save, from its beginning on every shard until shard 0 publishes it.
class SaveCall {
 public:
  static absl::StatusOr<std::shared_ptr<const SaveCall>> Begin(
      std::shared_ptr<Cluster> cluster, const std::string& name,
      const SaveOptions& options);

  SaveCall(std::shared_ptr<Cluster> cluster, SharedRoutes routes,
           CheckpointRef checkpoint)
      : cluster_(std::move(cluster)),
        routes_(std::move(routes)),
        checkpoint_(std::move(checkpoint)) {}

  absl::StatusOr<CheckpointInfo> Wait(const OnProgress& on_progress) const;

 private:
  absl::Status Start(const SaveOptions& options) const;
  absl::StatusOr<CheckpointInfo> Finish(const OnProgress& on_progress) const;
  absl::StatusOr<CheckpointInfo> Publish() const;
  void Cancel() const;

  const std::shared_ptr<Cluster> cluster_;
  const SharedRoutes routes_;  // The shards that write the parts.
  const CheckpointRef checkpoint_;
};

}  // namespace sherwood::internal
