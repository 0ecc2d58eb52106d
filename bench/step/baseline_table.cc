#include "bench/step/baseline_table.h"

#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "bench/flat_table.h"

// The compiler vectorizes these loops once more for AVX2, and the loader picks.
// ThreadSanitizer has not started by the time that the loader does so.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define SHERWOOD_WIDE_VECTORS [[gnu::target_clones("avx2", "default")]]
#else
#define SHERWOOD_WIDE_VECTORS
#endif

namespace sherwood::bench {
namespace {

template <uint32_t kDim>
struct AdagradRow {
  SHERWOOD_WIDE_VECTORS void Update(const float* __restrict gradient) {
    for (size_t j = 0; j < kDim; ++j) {
      const float g = gradient[j];
      squares[j] += g * g;
      weights[j] -= kStepRate * g / (std::sqrt(squares[j]) + kStepAdagrad.eps);
    }
  }

  float weights[kDim];
  float squares[kDim];
};

template <uint32_t kDim>
struct AdamRow {
  SHERWOOD_WIDE_VECTORS void Update(const float* __restrict gradient) {
    constexpr float kBeta1 = kStepAdam.beta1, kBeta2 = kStepAdam.beta2;
    mean_share = kBeta1 * mean_share + (1 - kBeta1);
    square_share = kBeta2 * square_share + (1 - kBeta2);
    const float root = std::sqrt(square_share);
    const float rate = kStepRate * root / mean_share;
    const float eps = kStepAdam.eps * root;
    for (size_t j = 0; j < kDim; ++j) {
      const float g = gradient[j];
      means[j] = kBeta1 * means[j] + (1 - kBeta1) * g;
      squares[j] = kBeta2 * squares[j] + (1 - kBeta2) * g * g;
      weights[j] -= rate * means[j] / (std::sqrt(squares[j]) + eps);
    }
  }

  float weights[kDim];
  float means[kDim];
  float squares[kDim];
  // These are the bias corrections, 1 - beta^steps.
  float mean_share;
  float square_share;
};

// It hashes in 32 bits, so that the loop is vectorized.
SHERWOOD_WIDE_VECTORS void InitializeWeights(Key key, float* weights,
                                             uint32_t dim) {
  const auto seed = static_cast<uint32_t>(Mix64(key));
  for (uint32_t j = 0; j < dim; ++j) {
    uint32_t bits = (seed + j) * 0x9e3779b1;
    bits = (bits ^ bits >> 15) * 0x85ebca6b;
    weights[j] = static_cast<float>(static_cast<int32_t>(bits)) *
                 (0x1p-31F * kInitialSpread);
  }
}

template <typename Row>
class PrefetchingTable final : public BaselineTable {
 public:
  void Pull(std::span<const Key> keys, uint8_t* rows) override {
    Visit<sizeof(Row::weights)>(keys, [&](const Row& row) {
      std::memcpy(rows, row.weights, sizeof(row.weights));
      rows += sizeof(row.weights);
    });
  }

  void Push(std::span<const Key> keys, SliceReader& gradients) override {
    Visit<sizeof(Row)>(keys, [&](Row& row) {
      float gradient[kDim];
      gradients.Read(gradient, sizeof(gradient));
      row.Update(gradient);
    });
  }

 private:
  static constexpr uint32_t kDim = sizeof(Row::weights) / sizeof(float);
  using Defaults = absl::flat_hash_map<Key, Row>;

  // Each key passes three stages, some keys apart: its bucket is prefetched,
  // its row is found and `kBytes` of that are prefetched, and `use` gets it.
  template <size_t kBytes, typename Use>
  void Visit(std::span<const Key> keys, Use use) {
    constexpr size_t kFindLag = 16, kUseLag = 8, kCacheLine = 64;
    rows_.reserve(rows_.size() + keys.size());  // No found row may move.
    Row* found[kUseLag] = {};
    for (size_t i = 0; i < std::min(kFindLag, keys.size()); ++i)
      rows_.prefetch(keys[i]);
    for (size_t i = 0; i < keys.size() + kUseLag; ++i) {
      if (i + kFindLag < keys.size()) rows_.prefetch(keys[i + kFindLag]);
      Row*& row = found[i % kUseLag];
      if (row != nullptr) use(*row);
      if (i >= keys.size()) continue;
      const auto [entry, is_new] = rows_.try_emplace(keys[i]);
      row = &entry->second;
      if (is_new) InitializeWeights(keys[i], row->weights, kDim);
      const auto* bytes = reinterpret_cast<const char*>(row);
      for (size_t at = kCacheLine; at < kBytes + kCacheLine; at += kCacheLine)
        __builtin_prefetch(bytes + std::min(at, kBytes) - 1);
    }
  }

  absl::flat_hash_map<Key, Row, typename Defaults::hasher,
                      typename Defaults::key_equal,
                      OnHugePages<typename Defaults::value_type>>
      rows_;
};

}  // namespace

std::unique_ptr<BaselineTable> BaselineTable::Make(const StepModel& model) {
  return WithBaselineDim(
      model.dim, [&]<uint32_t kDim>() -> std::unique_ptr<BaselineTable> {
        if (model.adam)
          return std::make_unique<PrefetchingTable<AdamRow<kDim>>>();
        return std::make_unique<PrefetchingTable<AdagradRow<kDim>>>();
      });
}

}  // namespace sherwood::bench
