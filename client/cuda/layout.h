#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "client/cuda/backend.h"
#include "sherwood/cuda/types.h"

namespace sherwood::cuda {

inline constexpr size_t kMaxFeatures = 4096;
// Positions, buckets and offsets are 32-bit. Element indices are 64-bit.
inline constexpr int64_t kMaxBatchKeys = int64_t{1} << 30;
inline constexpr int64_t kMaxBatchBags = int64_t{1} << 30;

struct FeatureInput {
  uint32_t table;  // An index into the batch's tables.
  Bags bags;
};

// Where each feature and table of a batch lies in the shared arrays.
struct Layout {
  struct Feature {
    uint32_t table;
    // If this is false, each key is a bag, and there are no offsets.
    bool has_bags;
    // Divides by the bag's size. With padding, weights do that instead.
    bool mean;
    bool weighted;
    uint32_t key_count;
    uint32_t bag_count;  // key_count, for kNone.
    uint32_t first_position;
    uint32_t first_offset;
  };
  struct Table {
    uint32_t dim = 0;
    uint32_t key_count = 0;
    uint32_t first_position = 0;
    // Known once the keys are unique.
    uint32_t unique_count = 0;
    uint32_t first_id = 0;
    size_t first_value = 0;  // In the arrays of rows and of gradients.
  };

  // Checks what the host can see of the inputs, and places the keys.
  [[nodiscard]] MaybeError PlaceKeys(std::span<const uint32_t> dims,
                                     std::span<const FeatureInput> inputs,
                                     Padding padding);

  // Places the rows, given the first id of each table in `order`, and the end.
  void PlaceRows(const uint32_t* first_ids);

  // Checks that `matrices` can hold a row for each bag of each feature.
  template <typename Void>
  [[nodiscard]] MaybeError Check(Dtype dtype,
                                 std::span<const BasicMatrix<Void>> matrices,
                                 bool may_be_null = false) const;

  std::vector<Feature> features;
  std::vector<Table> tables;
  // Tables as they lie in memory. Those whose dim has more factors of two come
  // first, which aligns every row for its widest access with no padding.
  std::vector<uint32_t> order;
  Padding padding;
  uint32_t key_count = 0;
  uint32_t offset_count = 0;
  uint32_t unique_count = 0;
  size_t value_count = 0;
};

// An error about one feature's input.
Error BadFeature(size_t feature, const std::string& problem);

}  // namespace sherwood::cuda
