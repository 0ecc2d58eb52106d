#pragma once

#include <memory>
#include <span>
#include <vector>

#include "client/calls/call.h"
#include "client/calls/pooled_pull.h"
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
  // The decoded reply to one piece.
  struct Reply {
    static absl::StatusOr<Reply> Of(const Rope& message);

    uint64_t version;
    Rope found;
    Rope rows;
  };

  // Gives `pooled_` the batches that it takes, and returns the rest.
  absl::StatusOr<std::vector<PullBatch>> TakePooled(
      const Cluster& cluster, std::span<const PullBatch> batches);
  absl::Status Run(const SharedRoutes& routes,
                   SteadyClock::time_point deadline);
  template <typename Message>
  Message Head(const Routes& routes, std::span<const uint32_t> slots) const;
  Rope Request(const Routes& routes, const Piece& piece) const;
  absl::Status Receive(const Piece& piece, const Reply& reply);
  void Fill(const Output& output, uint32_t dim, KeyPlan::Places places) const;

  std::shared_ptr<Cluster> cluster_;
  PullMode mode_ = PullMode::kTraining;
  bool report_found_ = false;
  PooledPull pooled_;
  // The tables of `pooled_` come first. The members below cover only the other
  // tables.
  std::vector<Record> records_;
  std::vector<std::vector<Output>> outputs_;  // Each table has a list.
  std::shared_ptr<const KeyPlan> plan_;
  // The replies gather here, in the order of the routed keys.
  Dtype staged_dtype_ = Dtype::kFloat32;
  PooledArray<std::byte> staged_;
  PooledArray<uint8_t> found_;
};

}  // namespace sherwood::internal
