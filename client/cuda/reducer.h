#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "client/cuda/backend.h"
#include "client/cuda/buffer.h"
#include "client/cuda/key_index.h"
#include "client/cuda/plan.h"

namespace sherwood::cuda {

// The device half of a push: from output gradients to a gradient and a count
// for each unique key. The index must be complete.
class Reducer {
 public:
  Reducer(Backend& backend, const KeyIndex& index)
      : backend_(backend), index_(index) {}

  // Forgets the gradients. Call it whenever the index is built again.
  void Reset() { reduced_ = false; }
  bool reduced() const { return reduced_; }

  // Adds to what has been reduced since Reset.
  [[nodiscard]] MaybeError Reduce(Dtype dtype,
                                  std::span<const ConstMatrix> gradients,
                                  Stream stream);

  // On the device, laid out as the layout says.
  float* gradients() const { return gradients_.data(); }
  const uint32_t* counts() const { return counts_.data(); }

  // Queues the copy to the host, which ends at Backend::kGradientsDownloaded.
  [[nodiscard]] MaybeError Download(Stream stream);

  std::span<const float> host_gradients(uint32_t table) const {
    const Layout::Table& place = index_.layout().tables[table];
    return {host_gradients_.data() + place.first_value,
            size_t{place.unique_count} * place.dim};
  }
  std::span<const uint32_t> host_counts(uint32_t table) const {
    const Layout::Table& place = index_.layout().tables[table];
    return {host_counts_.data() + place.first_id, place.unique_count};
  }

 private:
  bool Reserve();
  void Plan(Dtype dtype, std::span<const ConstMatrix> gradients);
  void SortOccurrences();
  template <typename T>
  void Sum();

  Backend& backend_;
  const KeyIndex& index_;
  bool reduced_ = false;

  std::vector<uint32_t> table_widths_;
  JobList<TraceJob> trace_jobs_;
  std::array<JobList<TableJob>, kFoldLevels> fold_jobs_;
  JobList<TableJob> push_jobs_;
  Upload upload_;

  Buffer<uint32_t> positions_;
  Buffer<uint32_t> sorted_positions_;
  Buffer<uint32_t> sorted_ids_;
  Buffer<uint32_t> run_starts_;
  Buffer<Source> sources_;
  Buffer<float> partials_;
  Buffer<float> gradients_;
  Buffer<uint32_t> counts_;
  PinnedBuffer<float> host_gradients_;
  PinnedBuffer<uint32_t> host_counts_;
};

}  // namespace sherwood::cuda
