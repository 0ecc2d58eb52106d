#pragma once

#include <memory>
#include <span>
#include <vector>

#include "client/calls/call.h"
#include "sherwood/client.h"
#include "sherwood/v1/rows.pb.h"

namespace sherwood::internal {

// The batches of a pull whose bags the servers add up. Each shard sums its own
// keys of each bag, and this adds the sums in order of shard.
class PooledPull {
 public:
  // The part of the pull that goes to one server in one request. It has all of
  // that server's keys of each of its bags.
  struct Piece {
    // A run of bags of one batch.
    struct Part {
      size_t batch;
      uint32_t key_count = 0;
      uint32_t bag_count = 0;
    };

    uint32_t shard = 0;
    std::vector<Part> parts;
    // These two have an entry for each bag.
    std::vector<float*> outputs;
    std::vector<uint32_t> sizes;
    // These three have one for each key. The last two are empty if no batch
    // has weights, or wants flags.
    std::vector<Key> keys;
    std::vector<float> weights;
    std::vector<bool*> found;
    size_t row_values = 0;  // What the server reads.
    size_t sum_values = 0;  // What it sends.
    PooledArray<float> sums;
    PooledArray<uint8_t> flags;
  };

  // Returns whether a valid batch has bags, and none that is too long for a
  // request.
  static bool Takes(const PullBatch& batch);

  // Adds a batch, and copies its keys. `table` is an index into the call's
  // records.
  void Add(const PullBatch& batch, size_t table);

  // Replaces its pieces with those for this map.
  const std::vector<std::shared_ptr<Piece>>& Cut(const SlotMap& map);
  // `request` already has its routing and its mode.
  Rope Request(const std::shared_ptr<Piece>& piece,
               std::span<const Record> records,
               v1::PullPooledRequest request) const;
  static absl::Status Receive(Piece& piece, const Rope& found,
                              const Rope& rows);
  // Writes to the caller's buffers, once every piece has been answered.
  void Fill();

 private:
  struct Batch {
    size_t table;
    uint32_t dim;
    std::vector<Key> keys;
    std::span<float> rows;
    PullOptions options;
  };

  // Returns the shard's last piece, with this bag begun in it.
  Piece& Begin(size_t batch, float* output, uint32_t shard, Piece*& last);

  std::vector<Batch> batches_;
  bool has_weights_ = false;
  bool reports_found_ = false;
  std::vector<std::shared_ptr<Piece>> pieces_;
};

}  // namespace sherwood::internal
