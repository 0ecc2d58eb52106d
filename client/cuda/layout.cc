#include "client/cuda/layout.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <string>
#include <type_traits>
#include <utility>

#include "client/cuda/plan.h"

namespace sherwood::cuda {
namespace {

bool Aligned(const void* pointer, size_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

const char* ProblemWith(const Bags& bags) {
  if (bags.key_count < 0 || bags.bag_count < 0) return "a count is negative";
  if (bags.key_count > 0 && bags.keys == nullptr) return "keys is null";
  if (!Aligned(bags.keys, 8) || !Aligned(bags.offsets, 8) ||
      !Aligned(bags.weights, 4)) {
    return "keys, offsets or weights is not aligned to its element type";
  }
  if (bags.pooling > Pooling::kMean) return "unknown pooling";
  if (bags.weights != nullptr && bags.pooling != Pooling::kSum)
    return "weights need sum pooling";
  if (bags.pooling == Pooling::kNone) {
    return bags.offsets != nullptr || bags.bag_count > 0
               ? "offsets need sum or mean pooling"
               : nullptr;
  }
  const bool can_be_even = bags.bag_count == 0
                               ? bags.key_count == 0
                               : bags.key_count % bags.bag_count == 0;
  return bags.offsets == nullptr && !can_be_even
             ? "pooling needs offsets, or bags that are all of one size"
             : nullptr;
}

}  // namespace

Error BadFeature(size_t feature, const std::string& problem) {
  return {Error::kBadInput,
          "feature " + std::to_string(feature) + ": " + problem};
}

MaybeError Layout::PlaceKeys(std::span<const uint32_t> dims,
                             std::span<const FeatureInput> inputs,
                             Padding of_batch) {
  if (inputs.size() > kMaxFeatures) {
    return Error{
        Error::kBadInput,
        "a batch has at most " + std::to_string(kMaxFeatures) + " features"};
  }
  padding = of_batch;
  features.clear();
  tables.clear();
  for (const uint32_t dim : dims) tables.push_back({.dim = dim});
  key_count = offset_count = unique_count = 0;
  value_count = 0;

  for (const auto& [table, bags] : inputs) {
    if (const char* problem = ProblemWith(bags))
      return BadFeature(features.size(), problem);
    if (bags.key_count > kMaxBatchKeys - key_count ||
        bags.bag_count > kMaxBatchBags - offset_count) {
      return BadFeature(features.size(),
                        "a batch has at most 2^30 keys and 2^30 offsets");
    }
    const bool pooled = bags.needs_offsets();
    const Feature feature = {
        .table = table,
        .has_bags = pooled,
        .mean = bags.pooling == Pooling::kMean && !padding.exists,
        .weighted = bags.weights != nullptr || padding.exists,
        .key_count = static_cast<uint32_t>(bags.key_count),
        .bag_count =
            static_cast<uint32_t>(pooled ? bags.bag_count : bags.key_count),
        .first_position = tables[table].key_count,  // Within the table, so far.
        .first_offset = offset_count};
    features.push_back(feature);
    tables[table].key_count += feature.key_count;
    key_count += feature.key_count;
    if (pooled) offset_count += feature.bag_count + 1;
  }

  order.resize(tables.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](uint32_t table) {
    return std::pair(-std::countr_zero(dims[table]), table);
  });
  uint32_t position = 0;
  for (const uint32_t table : order) {
    tables[table].first_position = position;
    position += tables[table].key_count;
  }
  for (Feature& feature : features)
    feature.first_position += tables[feature.table].first_position;
  return {};
}

void Layout::PlaceRows(const uint32_t* first_ids) {
  value_count = 0;
  for (size_t i = 0; i < order.size(); ++i) {
    Table& table = tables[order[i]];
    table.first_id = first_ids[i];
    table.unique_count = first_ids[i + 1] - first_ids[i];
    table.first_value = value_count;
    value_count += size_t{table.unique_count} * table.dim;
  }
  unique_count = first_ids[order.size()];
}

template <typename Void>
MaybeError Layout::Check(Dtype dtype,
                         std::span<const BasicMatrix<Void>> matrices,
                         bool may_be_null) const {
  if (dtype > Dtype::kBfloat16) return Error{Error::kBadInput, "unknown dtype"};
  if (matrices.size() != features.size()) {
    return Error{Error::kBadInput,
                 std::to_string(matrices.size()) + " matrices for " +
                     std::to_string(features.size()) + " features"};
  }
  for (size_t i = 0; i < features.size(); ++i) {
    if (features[i].bag_count == 0) continue;
    const auto& [data, row_stride] = matrices[i];
    if (data == nullptr && may_be_null) continue;
    if (data == nullptr || !Aligned(data, BytesOf(dtype))) {
      return BadFeature(i, "the matrix is null, or not aligned to its dtype");
    }
    // Rows that are only read may be one row, broadcast.
    const bool broadcast = std::is_const_v<Void> && row_stride == 0;
    const uint32_t dim = tables[features[i].table].dim;
    if (row_stride < dim && !broadcast) {
      return BadFeature(i, "row_stride " + std::to_string(row_stride) +
                               " is less than the table's dim, " +
                               std::to_string(dim));
    }
  }
  return {};
}

template MaybeError Layout::Check(Dtype, std::span<const Matrix>, bool) const;
template MaybeError Layout::Check(Dtype, std::span<const ConstMatrix>,
                                  bool) const;

}  // namespace sherwood::cuda
