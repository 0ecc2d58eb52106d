// What sherwood.torch gives a lookup. Tensors and streams come as addresses,
// which is how the module works with any PyTorch without linking one.

#pragma once

#include "client/python/native/edge.h"
#include "sherwood/cuda/lookup.h"

namespace sherwood::python {

template <typename T>
T* At(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// A table, and the fields of cuda::Bags, with indices in place of pointers.
using FeatureArguments =
    std::tuple<const Table*, size_t, int64_t, Pooling, std::optional<size_t>,
               int64_t, std::optional<size_t>, int64_t, bool>;
// The features, and the addresses of all their keys, offsets and weights.
using InputArguments =
    std::tuple<std::vector<FeatureArguments>, uintptr_t, uintptr_t, uintptr_t>;
// For each feature, where its matrix is, and a row stride.
using MatrixArguments = std::vector<std::tuple<uintptr_t, int64_t>>;

inline std::vector<cuda::Feature> FeaturesOf(const InputArguments& arguments) {
  const auto& [described, keys, offsets, weights] = arguments;
  std::vector<cuda::Feature> features;
  features.reserve(described.size());
  for (const auto& [table, key, key_count, pooling, offset, bag_count, weight,
                    first_offset, omits_last_offset] : described) {
    features.push_back(
        {*table,
         {At<Key>(keys) + key, key_count, pooling,
          offset ? At<int64_t>(offsets) + *offset : nullptr, bag_count,
          weight ? At<float>(weights) + *weight : nullptr, first_offset,
          omits_last_offset}});
  }
  return features;
}

// The places are addresses or, given a buffer, indices of its elements.
template <typename Void>
std::vector<cuda::BasicMatrix<Void>> MatricesOf(
    const MatrixArguments& arguments, uintptr_t buffer = 0,
    size_t element_bytes = 1) {
  std::vector<cuda::BasicMatrix<Void>> matrices;
  matrices.reserve(arguments.size());
  for (const auto& [place, row_stride] : arguments)
    matrices.push_back({At<Void>(buffer + place * element_bytes), row_stride});
  return matrices;
}

}  // namespace sherwood::python
