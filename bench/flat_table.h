#pragma once

#include <sys/mman.h>

#include <array>
#include <cstdlib>

#include "absl/container/flat_hash_map.h"
#include "bench/store.h"

namespace sherwood::bench {

template <typename T>
struct OnHugePages {
  using value_type = T;

  OnHugePages() = default;
  template <typename U>
  OnHugePages(const OnHugePages<U>&) {}

  T* allocate(size_t count) {
    constexpr size_t kPageBytes = 2 << 20;
    const size_t bytes = (count * sizeof(T) / kPageBytes + 1) * kPageBytes;
    void* data = std::aligned_alloc(kPageBytes, bytes);
    if (data == nullptr) Fail("there is no memory for so many rows");
    madvise(data, bytes, MADV_HUGEPAGE);
    return static_cast<T*>(data);
  }
  void deallocate(T* data, size_t) { std::free(data); }
  bool operator==(const OnHugePages&) const = default;
};

// Rows inline in an absl::flat_hash_map, as it comes or, if `kTuned`, on huge
// pages and prefetching.
template <size_t kDim, bool kTuned>
class FlatTable final : public Store {
 public:
  void Push(std::span<const Key> keys,
            std::span<const float> gradients) override {
    for (size_t i = 0; i < keys.size(); ++i) {
      LookAhead(keys, i);
      const auto [entry, is_new] = rows_.try_emplace(keys[i]);
      Row& row = entry->second;
      if (is_new) DrawWeights(keys[i], row.weights);
      ++row.count;
      for (size_t j = 0; j < kDim; ++j)
        row.weights[j] -= kLearningRate * gradients[i * kDim + j];
    }
  }

  void Pull(std::span<const Key> keys, std::span<float> rows) override {
    for (size_t i = 0; i < keys.size(); ++i) {
      LookAhead(keys, i);
      const auto found = rows_.find(keys[i]);
      std::ranges::copy(found != rows_.end() ? found->second.weights : kZeros,
                        &rows[i * kDim]);
    }
  }

 private:
  struct Row {
    uint64_t count;
    std::array<float, kDim> weights;
  };
  using Usual = absl::flat_hash_map<Key, Row>;
  using Tuned = absl::flat_hash_map<Key, Row, typename Usual::hasher,
                                    typename Usual::key_equal,
                                    OnHugePages<typename Usual::value_type>>;
  static constexpr std::array<float, kDim> kZeros = {};

  void LookAhead(std::span<const Key> keys, size_t at) const {
    constexpr size_t kKeysAhead = 16;
    if (kTuned && at + kKeysAhead < keys.size())
      rows_.prefetch(keys[at + kKeysAhead]);
  }

  std::conditional_t<kTuned, Tuned, Usual> rows_;
};

// Null unless `dim` is 8, 16, 32 or 64: a row's size is part of the map's type.
template <bool kTuned, size_t kDim = 8>
std::unique_ptr<Store> MakeFlatTable(uint32_t dim) {
  if (dim == kDim) return std::make_unique<FlatTable<kDim, kTuned>>();
  if constexpr (kDim < 64) return MakeFlatTable<kTuned, 2 * kDim>(dim);
  return nullptr;
}

}  // namespace sherwood::bench
