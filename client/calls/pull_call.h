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
  struct TablePull {
    uint32_t dim;
    std::shared_ptr<const RoutedKeys> routed;  // gRPC may outlast the call.
    std::vector<Output> outputs;
    // With one unpooled output, rows go straight from the wire to their first
    // place in it. Otherwise they are staged here.
    PooledArray<float> staged;
    PooledArray<uint8_t> found;

    bool direct() const {
      return outputs.size() == 1 &&
             outputs[0].options.bags.pooling == Pooling::kNone &&
             (outputs[0].wire_rows.empty() || !routed->has_duplicates());
    }
  };

  static absl::StatusOr<Output> OutputOf(const PullBatch& batch);
  static absl::StatusOr<Output> OutputOf(const WireBatch& batch);
  absl::Status Run(const SharedRoutes& routes,
                   SteadyClock::time_point deadline);
  Rope Request(const Routes& routes, const Piece& piece) const;
  absl::Status Receive(const Piece& piece, const Rope& message);
  void Finish(const TablePull& table) const;

  std::shared_ptr<Cluster> cluster_;
  PullMode mode_ = PullMode::kTraining;
  bool report_found_ = false;
  std::vector<Record> records_;
  std::vector<TablePull> tables_;
};

}  // namespace sherwood::internal
