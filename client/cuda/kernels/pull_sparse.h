// The pull-sparse kernel: expands unique rows to every feature's keys, and
// pools them straight into the caller's output.

#pragma once

#include <cstddef>
#include <cstdint>

#include "client/cuda/kernels/device.h"

namespace sherwood::cuda {

// A thread hides memory latency by loading several rows at once: from as many
// bags if they are short, and from one bag if they are long.
inline constexpr int kShortBagsAtOnce = 4;
inline constexpr int kLongBagKeysAtOnce = 4;

struct alignas(kAccessBytes) PullJob {
  const void* rows;         // The table's unique rows.
  const uint32_t* ids;      // Of the feature's keys.
  const uint32_t* offsets;  // Null if each key is a bag.
  const float* weights;     // Or null.
  void* output;
  int64_t output_stride;
  uint32_t first_id;  // The id of rows[0].
  uint32_t bag_count;
  RowShape shape;
  bool mean;
  bool long_bags;
  uint32_t first_block;
};

// T is the type of the output, and Row that of the rows as they came.
template <typename T, typename Row>
struct PullSparseKernel {
  Jobs<PullJob> jobs;

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    const PullJob job = jobs.Of(block);
    block -= job.first_block;
    WithWidth<T>(job.shape.width, [&](auto width) {
      constexpr int kWidth = decltype(width)::value;
      if (job.long_bags) {
        Pool<kWidth, 1, kLongBagKeysAtOnce>(job, block, thread);
      } else {
        Pool<kWidth, kShortBagsAtOnce, 1>(job, block, thread);
      }
    });
  }

 private:
  struct Bag {
    uint32_t begin = 0;
    uint32_t size = 0;
  };

  SHERWOOD_DEVICE static Bag BagAt(const PullJob& job, uint32_t index) {
    if (index >= job.bag_count) return {};
    if (job.offsets == nullptr) return {index, 1};
    const uint32_t begin = Read(job.offsets + index);
    return {begin, Read(job.offsets + index + 1) - begin};
  }

  template <int kWidth, int kBags, int kKeys>
  SHERWOOD_DEVICE static void Pool(const PullJob& job, uint32_t block,
                                   uint32_t thread) {
    const RowShape shape = job.shape;
    const uint32_t bag_step = shape.rows_per_block();
    const uint32_t first_bag = block * kBags * bag_step + shape.Row(thread);
    Bag bags[kBags];
    uint32_t longest = 0;
    SHERWOOD_UNROLL
    for (int b = 0; b < kBags; ++b) {
      bags[b] = BagAt(job, first_bag + b * bag_step);
      if (bags[b].size > longest) longest = bags[b].size;
    }
    SHERWOOD_NO_UNROLL
    for (uint32_t column = shape.Lane(thread) * kWidth; column < shape.dim;
         column += shape.lanes() * kWidth) {
      Columns<kWidth> sums[kBags] = {};
      SHERWOOD_NO_UNROLL
      for (uint32_t done = 0; done < longest; done += kKeys) {
        AddKeys<kKeys>(job, bags, done, column, sums);
      }
      SHERWOOD_UNROLL
      for (int b = 0; b < kBags; ++b) {
        const uint32_t bag = first_bag + b * bag_step;
        if (bag >= job.bag_count) break;
        const bool divide = job.mean && bags[b].size > 1;
        sums[b].Store(
            static_cast<T*>(job.output) + bag * job.output_stride + column,
            divide ? 1 / static_cast<float>(bags[b].size) : 1);
      }
    }
  }

  // Adds each bag's next kKeys rows, in order. All loads start before any use.
  template <int kKeys, int kBags, int kWidth>
  SHERWOOD_DEVICE static void AddKeys(const PullJob& job,
                                      const Bag (&bags)[kBags], uint32_t done,
                                      uint32_t column,
                                      Columns<kWidth> (&sums)[kBags]) {
    constexpr int kLoads = kBags * kKeys;
    const auto exists = [&](int i) {
      return done + i % kKeys < bags[i / kKeys].size;
    };
    const auto key = [&](int i) {
      return bags[i / kKeys].begin + done + i % kKeys;
    };
    uint32_t ids[kLoads];
    SHERWOOD_UNROLL
    for (int i = 0; i < kLoads; ++i)
      ids[i] = exists(i) ? Read(job.ids + key(i)) : 0;
    Columns<kWidth> rows[kLoads] = {};
    SHERWOOD_UNROLL
    for (int i = 0; i < kLoads; ++i) {
      const size_t row = ids[i] - job.first_id;
      if (exists(i))
        rows[i] = Columns<kWidth>::Load(static_cast<const Row*>(job.rows) +
                                        row * job.shape.dim + column);
    }
    if (job.weights == nullptr) {
      SHERWOOD_UNROLL
      for (int i = 0; i < kLoads; ++i) sums[i / kKeys].Add(rows[i]);
    } else {
      SHERWOOD_UNROLL
      for (int i = 0; i < kLoads; ++i) {
        sums[i / kKeys].Add(rows[i],
                            exists(i) ? Read(job.weights + key(i)) : 0);
      }
    }
  }
};

}  // namespace sherwood::cuda
