#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "client/cuda/backend.h"
#include "client/cuda/buffer.h"
#include "client/cuda/layout.h"
#include "client/cuda/plan.h"

namespace sherwood::cuda {

// A batch's unique keys, and the id of the key at each position. Both the pull
// and the push work from it.
class KeyIndex {
 public:
  explicit KeyIndex(Backend& backend) : backend_(backend) {}

  // Queues the work. Nothing queued later reads the inputs.
  [[nodiscard]] MaybeError Build(std::span<const uint32_t> dims,
                                 std::span<const FeatureInput> inputs,
                                 Stream stream, Padding padding = {});

  // Waits for Build, and completes the layout. The methods below need this to
  // have succeeded.
  [[nodiscard]] MaybeError Await();

  const Layout& layout() const { return layout_; }

  std::span<const uint64_t> host_keys(uint32_t table) const {
    const Layout::Table& place = layout_.tables[table];
    return {host_keys_.data() + place.first_id, place.unique_count};
  }

  // These point into device memory.
  const uint64_t* unique_keys() const { return unique_keys_.data(); }
  const uint32_t* ids() const { return ids_.data(); }
  const uint32_t* offsets(const Layout::Feature& feature) const {
    return feature.has_bags ? offsets_.data() + feature.first_offset : nullptr;
  }
  const float* weights(const Layout::Feature& feature) const {
    return feature.weighted ? weights_.data() + feature.first_position
                            : nullptr;
  }

 private:
  bool Reserve();
  void Plan(std::span<const FeatureInput> inputs);
  void Launch();

  Backend& backend_;
  const uint64_t seed_ = Mix64(std::random_device()());
  Layout layout_;

  JobList<FeatureJob> jobs_;
  std::vector<uint32_t> table_positions_;
  Upload upload_;
  Upload::Place<uint32_t> table_positions_place_;
  Upload::Place<uint32_t> bad_feature_place_;

  Buffer<uint64_t> keys_;
  Buffer<uint32_t> offsets_;
  Buffer<float> weights_;
  Buffer<uint32_t> buckets_;
  Buffer<uint32_t> firsts_before_;
  Buffer<uint32_t> ids_;
  Buffer<uint64_t> unique_keys_;
  PinnedBuffer<uint64_t> host_keys_;
  PinnedBuffer<uint32_t> host_table_ids_;
  PinnedBuffer<uint32_t> host_bad_feature_;
};

}  // namespace sherwood::cuda
