#pragma once

#include "client/calls/write_call.h"
#include "core/member.h"
#include "sherwood/group.h"

namespace sherwood::internal {

// The state behind a Group. Thread-safe.
class Membership {
 public:
  static absl::StatusOr<std::shared_ptr<Membership>> Join(
      std::shared_ptr<Cluster> cluster, const GroupOptions& options);

  Membership(std::shared_ptr<Cluster> cluster, StepOf none)
      : cluster_(std::move(cluster)), last_(std::move(none)) {}

  absl::Status Push(std::span<const PushBatch> batches, Receipt* receipt)
      ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Leave() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  absl::Status CheckLastStep() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<Cluster> cluster_;
  Mutex mutex_;  // Held through a call.
  StepOf last_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<WriteCall> last_call_ ABSL_GUARDED_BY(mutex_);
  bool leaving_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace sherwood::internal
