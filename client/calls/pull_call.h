#pragma once

#include <memory>
#include <span>
#include <vector>

#include "client/calls/call.h"
#include "client/calls/wire_pull.h"
#include "sherwood/client.h"

namespace sherwood::internal {

// One pull, from the caller's keys to the caller's buffers.
class PullCall {
 public:
  // Checks and routes PullBatches or WireBatches. It keeps no pointer to their
  // keys.
  template <typename Batch>
  static absl::StatusOr<std::unique_ptr<PullCall>> Prepare(
      std::shared_ptr<Cluster> cluster, std::span<const Batch> batches,
      PullMode mode);

  absl::Status Run(SteadyClock::time_point deadline);

 private:
  struct Output {
    size_t key_count;
    std::span<float> rows;
    PullOptions options;
    std::span<std::byte> wire_rows;  // In place of `rows`.
  };

  static absl::StatusOr<Output> OutputOf(const PullBatch& batch);
  static absl::StatusOr<Output> OutputOf(const WireBatch& batch);
  absl::Status Run(const SharedRoutes& routes,
                   SteadyClock::time_point deadline);
  Rope Request(const Routes& routes, const Piece& piece) const;
  absl::Status Receive(const Piece& piece, const Rope& message);
  void Fill(const Output& output, uint32_t dim, KeyPlan::Places places) const;

  std::shared_ptr<Cluster> cluster_;
  PullMode mode_ = PullMode::kTraining;
  bool report_found_ = false;
  std::vector<Record> records_;
  std::vector<std::vector<Output>> outputs_;  // Each table has a list.
  std::shared_ptr<const KeyPlan> plan_;
  // The replies gather here, in the order of the routed keys.
  Dtype staged_dtype_ = Dtype::kFloat32;
  PooledArray<std::byte> staged_;
  PooledArray<uint8_t> found_;
};

}  // namespace sherwood::internal
