// The pull-sparse kernel: expands unique rows to every feature's keys, and
// pools them straight into the caller's output.

#pragma once

#include <cstddef>
#include <cstdint>

#include "client/cuda/kernels/device.h"

namespace sherwood::cuda {

// A thread hides memory latency by loading this many rows at once: from as many
// bags if they have one key, and otherwise from one bag.
inline constexpr int kRowsAtOnce = 4;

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
  bool long_bags;  // A group of threads takes one bag, and not kRowsAtOnce.
  uint32_t first_block;
};

// T is the type of the output, and Row that of the rows as they came.
//
// No load of a group is under a branch, which would make each wait for the one
// before. A load that is not needed reads a valid neighbour's address instead.
template <typename T, typename Row>
struct PullSparseKernel {
  Jobs<PullJob> jobs;

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    const PullJob job = jobs.Of(block);
    const RowShape shape = job.shape;
    const uint32_t step = shape.rows_per_block();
    const uint32_t first =
        (block - job.first_block) * (job.long_bags ? 1 : kRowsAtOnce) * step +
        shape.Row(thread);
    if (first >= job.bag_count) return;
    WithWidth<T>(shape.width, [&](auto width) {
      constexpr int kWidth = decltype(width)::value;
      SHERWOOD_NO_UNROLL
      for (uint32_t column = shape.Lane(thread) * kWidth; column < shape.dim;
           column += shape.lanes() * kWidth) {
        uint32_t left =
            job.long_bags ? 1 : CopySingles<kWidth>(job, first, step, column);
        SHERWOOD_NO_UNROLL
        for (uint32_t bag = first; left != 0; left >>= 1, bag += step) {
          if ((left & 1) != 0) Pool<kWidth>(job, bag, column);
        }
      }
    });
  }

 private:
  // Writes those of kRowsAtOnce bags that have exactly one key. Returns a bit
  // for each of the others.
  template <int kWidth>
  SHERWOOD_DEVICE static uint32_t CopySingles(const PullJob& job,
                                              uint32_t first, uint32_t step,
                                              uint32_t column) {
    uint32_t keys[kRowsAtOnce];
    uint32_t in_range = 0;
    SHERWOOD_UNROLL
    for (int i = 0; i < kRowsAtOnce; ++i) {
      keys[i] = Least(first + i * step, job.bag_count - 1);
      in_range |= uint32_t{first + i * step < job.bag_count} << i;
    }
    uint32_t singles = in_range;
    if (job.offsets != nullptr) {
      uint32_t ends[kRowsAtOnce];
      SHERWOOD_UNROLL
      for (int i = 0; i < kRowsAtOnce; ++i) {
        ends[i] = Read(job.offsets + keys[i] + 1);
        keys[i] = Read(job.offsets + keys[i]);
      }
      SHERWOOD_UNROLL
      for (int i = 0; i < kRowsAtOnce; ++i) {
        const bool is_single = ends[i] - keys[i] == 1;
        singles &= ~(uint32_t{!is_single} << i);
        keys[i] = is_single ? keys[i] : 0;
      }
      if (singles == 0) return in_range;
    }
    Columns<kWidth> rows[kRowsAtOnce];
    float scales[kRowsAtOnce];
    Load(job, keys, column, rows, scales);
    SHERWOOD_UNROLL
    for (int i = 0; i < kRowsAtOnce; ++i) {
      Columns<kWidth> sum = {};
      sum.Add(rows[i], scales[i]);
      if ((singles >> i & 1) != 0)
        sum.Store(OutputOf(job, first + i * step) + column);
    }
    return in_range & ~singles;
  }

  // Writes one bag of any size. Its rows are added in order.
  template <int kWidth>
  SHERWOOD_DEVICE static void Pool(const PullJob& job, uint32_t bag,
                                   uint32_t column) {
    const uint32_t begin = Read(job.offsets + bag);
    const uint32_t end = Read(job.offsets + bag + 1);
    Columns<kWidth> sum = {};
    SHERWOOD_NO_UNROLL
    for (uint32_t key = begin; key < end; key += kRowsAtOnce) {
      uint32_t keys[kRowsAtOnce];
      SHERWOOD_UNROLL
      for (int i = 0; i < kRowsAtOnce; ++i) keys[i] = Least(key + i, end - 1);
      Columns<kWidth> rows[kRowsAtOnce];
      float scales[kRowsAtOnce];
      Load(job, keys, column, rows, scales);
      SHERWOOD_UNROLL
      for (int i = 0; i < kRowsAtOnce; ++i) {
        if (i == 0 || key + i < end) sum.Add(rows[i], scales[i]);
      }
    }
    const bool divide = job.mean && end - begin > 1;
    sum.Store(OutputOf(job, bag) + column,
              divide ? 1 / static_cast<float>(end - begin) : 1);
  }

  template <int kWidth>
  SHERWOOD_DEVICE static void Load(const PullJob& job,
                                   const uint32_t (&keys)[kRowsAtOnce],
                                   uint32_t column,
                                   Columns<kWidth> (&rows)[kRowsAtOnce],
                                   float (&scales)[kRowsAtOnce]) {
    uint32_t ids[kRowsAtOnce];
    SHERWOOD_UNROLL
    for (int i = 0; i < kRowsAtOnce; ++i) {
      ids[i] = Read(job.ids + keys[i]);
      scales[i] = 1;
    }
    if (job.weights != nullptr) {
      SHERWOOD_UNROLL
      for (int i = 0; i < kRowsAtOnce; ++i)
        scales[i] = Read(job.weights + keys[i]);
    }
    SHERWOOD_UNROLL
    for (int i = 0; i < kRowsAtOnce; ++i) {
      const size_t row = ids[i] - job.first_id;
      rows[i] = Columns<kWidth>::Load(static_cast<const Row*>(job.rows) +
                                      row * job.shape.dim + column);
    }
  }

  SHERWOOD_DEVICE static T* OutputOf(const PullJob& job, uint32_t bag) {
    return static_cast<T*>(job.output) + bag * job.output_stride;
  }
};

}  // namespace sherwood::cuda
