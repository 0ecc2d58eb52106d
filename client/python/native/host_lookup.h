#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "client/python/native/unique_keys.h"
#include "sherwood/client.h"
#include "sherwood/cuda/lookup.h"

namespace sherwood::python {

// Does for one batch in host memory what sherwood::cuda::Lookup does on a GPU.
// It has pooling loops of its own because, unlike those of core/bags.h, they
// skip a padding key and write to matrices with a stride.
class HostLookup {
 public:
  // Removes duplicates, and pulls the rows. Of the features' arrays, only the
  // weights must outlast the call.
  static absl::StatusOr<HostLookup> Pull(
      const Client& client, std::span<const cuda::Feature> features,
      PullMode mode, std::optional<Key> padding);

  const std::shared_ptr<UniqueKeys>& unique_keys() const { return unique_; }

  // There is a matrix for each feature.
  void Expand(std::span<const cuda::Matrix> outputs) const;
  // `sums` is laid out as UniqueKeys says. A gradient may be null.
  void Reduce(std::span<const cuda::ConstMatrix> gradients, float* sums) const;

 private:
  struct Feature {
    size_t index;  // Among the caller's.
    size_t bag_count;
    bool mean;
    const float* weights;
    const uint32_t* offsets;  // Null if each key is a bag.
    const uint32_t* numbers;  // Of its keys, among its table's, from 1.
  };
  struct TableUse {
    std::vector<Feature> features;
    uint32_t padding_number = 0;  // Or 0, if that key is not there.
  };

  absl::Status Index(std::span<const cuda::Feature> features,
                     std::optional<Key> padding);
  template <typename Width>
  static void Pool(const Feature& feature, uint32_t padding, const float* rows,
                   Width width, cuda::Matrix output);
  template <typename Width>
  static void Sum(const Feature& feature, uint32_t padding,
                  cuda::ConstMatrix gradient, Width width, float* values,
                  uint32_t* counts);

  std::shared_ptr<UniqueKeys> unique_ = std::make_shared<UniqueKeys>();
  std::vector<TableUse> uses_;  // In the order of the unique keys' tables.
  PooledArray<uint32_t> numbers_;
  PooledArray<uint32_t> offsets_;
  PooledArray<float> rows_;
};

}  // namespace sherwood::python
