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

  // Forgets the gradients and the sort. Call it whenever the index is built.
  void Reset() { reduced_ = sorted_ = false; }
  bool reduced() const { return reduced_; }

  // Queues the part of the work that needs no gradients. It may come before the
  // index is complete. If it is left out, the first reduction does it.
  [[nodiscard]] MaybeError Sort(Stream stream);

  // Adds to what has been reduced since Reset.
  [[nodiscard]] MaybeError Reduce(Dtype dtype,
                                  std::span<const ConstMatrix> gradients,
                                  Stream stream);

  // Reduces into the caller's arrays, and not its own. A feature's gradient may
  // be null.
  [[nodiscard]] MaybeError ReduceInto(Dtype dtype,
                                      std::span<const ConstMatrix> gradients,
                                      float* values, uint32_t* counts,
                                      Stream stream);

  // These are on the device, laid out as the layout says.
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
  struct Target {
    float* values;
    uint32_t* counts;
    bool accumulate;
  };

  void Queue(Dtype dtype, std::span<const ConstMatrix> gradients,
             const Target& target);
  void PlanTraces(Dtype dtype, std::span<const ConstMatrix> gradients);
  void PlanSums(float* values);
  template <typename T>
  void Sum(const Target& target);

  Backend& backend_;
  const KeyIndex& index_;
  bool sorted_ = false;
  bool reduced_ = false;

  std::vector<uint32_t> table_widths_;
  JobList<TraceJob> trace_jobs_;
  std::array<JobList<TableJob>, kFoldLevels> fold_jobs_;
  JobList<TableJob> push_jobs_;
  JobList<UncountJob> uncount_jobs_;
  Upload upload_;

  Buffer<uint32_t> ranks_;  // Until the sort is done, these are the positions.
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
