#include "client/python/native/host_lookup.h"

#include <algorithm>
#include <cstring>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "base/width.h"
#include "batch/numbering.h"
#include "core/limits.h"

namespace sherwood::python {
namespace {

// A gradient is usually some columns of a wider tensor, whose rows lie too far
// apart for the processor to fetch them ahead by itself.
constexpr size_t kBagsAhead = 16;

// Writes offsets that start at 0 and have the last. Returns whether the
// caller's were right.
bool CopyOffsets(const cuda::Bags& bags, uint32_t* offsets) {
  const int64_t given =
      bags.offsets == nullptr ? 0 : bags.bag_count + !bags.omits_last_offset;
  const uint64_t even_size =
      bags.key_count / std::max<int64_t>(bags.bag_count, 1);
  uint64_t before = 0;
  for (int64_t i = 0; i <= bags.bag_count; ++i) {
    uint64_t offset = i < bags.bag_count ? i * even_size : bags.key_count;
    if (i < given)
      offset = static_cast<uint64_t>(bags.offsets[i]) - bags.first_offset;
    if (offset < before) return false;
    offsets[i] = static_cast<uint32_t>(before = offset);
  }
  return std::cmp_equal(before, bags.key_count) && offsets[0] == 0;
}

// Returns what a mean multiplies its bag's rows by.
float ShareOf(std::span<const uint32_t> bag, uint32_t padding) {
  const size_t kept =
      bag.size() - (padding == 0 ? 0 : std::ranges::count(bag, padding));
  return kept > 1 ? 1 / static_cast<float>(kept) : 1;
}

}  // namespace

absl::StatusOr<HostLookup> HostLookup::Pull(
    const Client& client, std::span<const cuda::Feature> features,
    PullMode mode, std::optional<Key> padding) {
  HostLookup lookup;
  RETURN_IF_ERROR(lookup.Index(features, padding));
  lookup.rows_ = PooledArray<float>(lookup.unique_->value_count);
  std::vector<PullBatch> batches;
  for (const auto& [table, keys, first_count, first_value] :
       lookup.unique_->tables) {
    batches.push_back(
        {table, keys,
         lookup.rows_.span().subspan(first_value, keys.size() * table.dim())});
  }
  RETURN_IF_ERROR(client.Pull(batches, mode));
  return lookup;
}

absl::Status HostLookup::Index(std::span<const cuda::Feature> features,
                               std::optional<Key> padding) {
  absl::flat_hash_map<std::string, size_t> use_of;
  std::vector<size_t> key_counts;
  size_t key_count = 0, offset_count = 0;
  for (size_t i = 0; const auto& [table, bags] : features) {
    const size_t use =
        use_of.try_emplace(table.config().name, use_of.size()).first->second;
    uses_.resize(use_of.size());
    key_counts.resize(use_of.size());
    uses_[use].features.push_back(
        {i++,
         static_cast<size_t>(bags.needs_offsets() ? bags.bag_count
                                                  : bags.key_count),
         bags.pooling == Pooling::kMean, bags.weights});
    key_counts[use] += bags.key_count;
    key_count += bags.key_count;
    if (bags.needs_offsets()) offset_count += bags.bag_count + 1;
  }
  if (key_count > kMaxCallKeys)
    return Invalid("a lookup has at most ", kMaxCallKeys, " keys");

  numbers_ = PooledArray<uint32_t>(key_count);
  offsets_ = PooledArray<uint32_t>(offset_count);
  unique_->storage = PooledArray<Key>(key_count + uses_.size());
  const PooledArray<uint32_t> scratch(Numbering::BucketsFor(
      key_counts.empty() ? 0 : std::ranges::max(key_counts)));
  uint32_t* numbers = numbers_.data();
  uint32_t* offsets = offsets_.data();
  Key* distinct = unique_->storage.data();
  for (size_t i = 0; TableUse & use : uses_) {
    Numbering numbering(key_counts[i++], scratch.span(), distinct);
    for (Feature& feature : use.features) {
      const cuda::Bags& bags = features[feature.index].bags;
      numbering.Add({bags.keys, static_cast<size_t>(bags.key_count)}, numbers);
      feature.numbers = std::exchange(numbers, numbers + bags.key_count);
      if (!bags.needs_offsets()) continue;
      if (!CopyOffsets(bags, offsets))
        return Invalid("feature ", feature.index,
                       ": offsets must start at 0, never decrease and end at "
                       "the number of keys, ",
                       bags.key_count);
      feature.offsets = std::exchange(offsets, offsets + bags.bag_count + 1);
    }
    const std::span<const Key> keys(distinct + 1, numbering.count());
    unique_->Add(features[use.features[0].index].table, keys);
    distinct += 1 + keys.size();
    const auto found = padding ? std::ranges::find(keys, *padding) : keys.end();
    if (found != keys.end()) use.padding_number = 1 + (found - keys.begin());
  }
  return absl::OkStatus();
}

void HostLookup::Expand(std::span<const cuda::Matrix> outputs) const {
  for (size_t i = 0; const TableUse& use : uses_) {
    const cuda::TablePlace& place = unique_->tables[i++];
    WithWidth(place.table.dim(), [&](auto width) {
      for (const Feature& feature : use.features)
        Pool(feature, use.padding_number, rows_.data() + place.first_value,
             width, outputs[feature.index]);
    });
  }
}

template <typename Width>
void HostLookup::Pool(const Feature& feature, uint32_t padding,
                      const float* rows, Width width, cuda::Matrix output) {
  const auto& [index, bag_count, mean, weights, offsets, numbers] = feature;
  auto* sum = static_cast<float*>(output.data);
  if (offsets == nullptr && weights == nullptr && padding == 0) {
    for (size_t key = 0; key < bag_count; ++key, sum += output.row_stride)
      std::memcpy(sum, rows + size_t{numbers[key] - 1} * width,
                  width * sizeof(float));
    return;
  }
  for (size_t bag = 0; bag < bag_count; ++bag, sum += output.row_stride) {
    const size_t begin = offsets != nullptr ? offsets[bag] : bag;
    const size_t end = offsets != nullptr ? offsets[bag + 1] : bag + 1;
    std::fill_n(sum, size_t{width}, 0);
    for (size_t key = begin; key < end; ++key) {
      if (numbers[key] != padding)
        AddScaled(rows + size_t{numbers[key] - 1} * width,
                  weights != nullptr ? weights[key] : 1, width, sum);
    }
    if (!mean || end - begin < 2) continue;
    const float share = ShareOf({numbers + begin, numbers + end}, padding);
    for (size_t i = 0; i < width; ++i) sum[i] *= share;
  }
}

void HostLookup::Reduce(std::span<const cuda::ConstMatrix> gradients,
                        float* sums) const {
  for (size_t i = 0; const TableUse& use : uses_) {
    const auto& [table, keys, first_count, first_value] = unique_->tables[i++];
    float* const values = sums + first_value;
    uint32_t* const counts =
        reinterpret_cast<uint32_t*>(sums + unique_->value_count) + first_count;
    // Clearing a table's sums just before its turn leaves them in the cache.
    std::fill_n(values, keys.size() * table.dim(), 0);
    std::fill_n(counts, keys.size(), 0);
    WithWidth(table.dim(), [&](auto width) {
      for (const Feature& feature : use.features) {
        if (gradients[feature.index].data != nullptr)
          Sum(feature, use.padding_number, gradients[feature.index], width,
              values, counts);
      }
    });
  }
}

template <typename Width>
void HostLookup::Sum(const Feature& feature, uint32_t padding,
                     cuda::ConstMatrix gradient, Width width, float* values,
                     uint32_t* counts) {
  const auto [index, bag_count, mean, weights, offsets, numbers] = feature;
  const auto row_of = [&](size_t bag) {
    return static_cast<const float*>(gradient.data) + bag * gradient.row_stride;
  };
  for (size_t bag = 0; bag < bag_count; ++bag) {
    __builtin_prefetch(row_of(std::min(bag + kBagsAhead, bag_count - 1)));
    const size_t begin = offsets != nullptr ? offsets[bag] : bag;
    const size_t end = offsets != nullptr ? offsets[bag + 1] : bag + 1;
    const float share =
        mean ? ShareOf({numbers + begin, numbers + end}, padding) : 1;
    for (size_t key = begin; key < end; ++key) {
      if (numbers[key] == padding) continue;
      const size_t place = numbers[key] - 1;
      AddScaled(row_of(bag), weights != nullptr ? weights[key] : share, width,
                values + place * width);
      ++counts[place];
    }
  }
}

}  // namespace sherwood::python
