// The push-sparse kernels: sum output gradients into one for each unique key.
//
// Positions are sorted by id, so a key's occurrences form a *run*. To spread a
// hot key over many threads without atomics, every aligned group of kFanIn
// occurrences that lies within one run is summed first, then every such group
// of those sums, and so on. A key's total then takes few terms from each level,
// in an order that depends on the keys alone: the bits are always the same.

#pragma once

#include <cstddef>
#include <cstdint>

#include "client/cuda/kernels/device.h"
#include "client/cuda/kernels/unique.h"

namespace sherwood::cuda {

inline constexpr uint32_t kFanInBits = 4;
inline constexpr uint32_t kFanIn = 1 << kFanInBits;
inline constexpr uint32_t kFoldLevels = 3;

// How many partial sums a table has at `level`; level 0 is the occurrences.
constexpr uint32_t TermsAtLevel(uint32_t key_count, uint32_t level) {
  return key_count >> (level * kFanInBits);
}

// Where an occurrence's gradient is, and what pooling multiplied its row by.
struct alignas(kAccessBytes) Source {
  const void* row;
  float scale;
  uint32_t unused;
};

struct alignas(kAccessBytes) TraceJob {
  const char* gradients;
  int64_t stride_bytes;
  const uint32_t* offsets;  // Null if each key is a bag.
  const float* weights;     // Or null.
  Source* sources;
  uint32_t bag_count;
  RowShape shape;  // Lanes share a bag's keys.
  bool mean;
  uint32_t first_block;
};

// Finds each position's source.
struct TraceKernel {
  Jobs<TraceJob> jobs;

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    const TraceJob job = jobs.Of(block);
    const uint32_t bag =
        (block - job.first_block) * job.shape.rows_per_block() +
        job.shape.Row(thread);
    if (bag >= job.bag_count) return;
    const uint32_t begin = job.offsets ? Read(job.offsets + bag) : bag;
    const uint32_t end = job.offsets ? Read(job.offsets + bag + 1) : bag + 1;
    if (begin == end) return;
    const float share = job.mean ? 1 / static_cast<float>(end - begin) : 1;
    for (uint32_t key = begin + job.shape.Lane(thread); key < end;
         key += job.shape.lanes()) {
      job.sources[key] = {job.gradients + bag * job.stride_bytes,
                          job.weights ? Read(job.weights + key) : share, 0};
    }
  }
};

// Writes 0, 1, 2, ...: the positions, to be sorted by id.
struct SequenceKernel {
  uint32_t* values;
  uint32_t count;

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    SHERWOOD_UNROLL
    for (uint32_t i = 0; i < kKeysPerThread; ++i) {
      const uint32_t item = ItemOf(block, thread, i);
      if (item < count) values[item] = item;
    }
  }
};

// Finds where each id's run starts, and where the last one ends.
struct FindRunsKernel {
  const uint32_t* sorted_ids;
  uint32_t* run_starts;
  uint32_t key_count;

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    SHERWOOD_UNROLL
    for (uint32_t i = 0; i < kKeysPerThread; ++i) {
      const uint32_t item = ItemOf(block, thread, i);
      if (item >= key_count) return;
      const uint32_t id = Read(sorted_ids + item);
      if (item == 0 || Read(sorted_ids + item - 1) != id) run_starts[id] = item;
      if (item + 1 == key_count) run_starts[id + 1] = key_count;
    }
  }
};

struct alignas(kAccessBytes) TableJob {
  float* partials;   // Level 1's sums, then level 2's, and so on.
  float* gradients;  // [unique_count, dim]
  uint32_t first_position;
  uint32_t key_count;
  uint32_t first_id;
  uint32_t unique_count;
  RowShape shape;
  uint32_t first_block;
};

// The terms of one table's sums, for one thread's columns.
template <typename T, int kWidth>
struct Terms {
  static constexpr int kAtOnce = 4;

  const TableJob& job;
  const uint32_t* sorted_positions;
  const Source* sources;
  uint32_t column;

  SHERWOOD_DEVICE float* Partial(uint32_t level, size_t index) const {
    SHERWOOD_UNROLL
    for (uint32_t below = 1; below < kFoldLevels; ++below) {
      if (below < level) index += TermsAtLevel(job.key_count, below);
    }
    return job.partials + index * job.shape.dim + column;
  }

  // Adds terms [begin, end) of a level, in order.
  SHERWOOD_DEVICE void AddTo(Columns<kWidth>& sum, uint32_t level,
                             uint32_t begin, uint32_t end) const {
    SHERWOOD_NO_UNROLL
    for (; begin < end; begin += kAtOnce) {
      if (level == 0) {
        AddOccurrences(sum, begin, end);
      } else {
        AddPartials(sum, Partial(level, begin), end - begin);
      }
    }
  }

 private:
  SHERWOOD_DEVICE void AddOccurrences(Columns<kWidth>& sum, uint32_t begin,
                                      uint32_t end) const {
    uint32_t positions[kAtOnce] = {};
    Source from[kAtOnce] = {};
    Columns<kWidth> rows[kAtOnce] = {};
    SHERWOOD_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      if (begin + i < end)
        positions[i] = Read(sorted_positions + job.first_position + begin + i);
    }
    SHERWOOD_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      if (begin + i < end) from[i] = Read(sources + positions[i]);
    }
    SHERWOOD_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      if (begin + i < end)
        rows[i] =
            Columns<kWidth>::Load(static_cast<const T*>(from[i].row) + column);
    }
    SHERWOOD_UNROLL
    for (int i = 0; i < kAtOnce; ++i) sum.Add(rows[i], from[i].scale);
  }

  SHERWOOD_DEVICE void AddPartials(Columns<kWidth>& sum, const float* first,
                                   uint32_t count) const {
    Columns<kWidth> rows[kAtOnce] = {};
    SHERWOOD_UNROLL
    for (uint32_t i = 0; i < kAtOnce; ++i) {
      if (i < count)
        rows[i] = Columns<kWidth>::Load(first + size_t{i} * job.shape.dim);
    }
    SHERWOOD_UNROLL
    for (int i = 0; i < kAtOnce; ++i) sum.Add(rows[i]);
  }
};

// What the two summing kernels read.
template <typename T>
struct Occurrences {
  const uint32_t* sorted_positions;
  const Source* sources;

  // Calls body(terms, sum) for each of a thread's columns, with a zero sum.
  template <typename Body>
  SHERWOOD_DEVICE void ForColumns(const TableJob& job, uint32_t thread,
                                  Body body) const {
    WithWidth<T>(job.shape.width, [&](auto width) {
      constexpr int kWidth = decltype(width)::value;
      SHERWOOD_NO_UNROLL
      for (uint32_t column = job.shape.Lane(thread) * kWidth;
           column < job.shape.dim; column += job.shape.lanes() * kWidth) {
        body(Terms<T, kWidth>{job, sorted_positions, sources, column},
             Columns<kWidth>{});
      }
    });
  }
};

// Makes the partial sums of one level from the level below.
template <typename T>
struct FoldKernel {
  Jobs<TableJob> jobs;
  Occurrences<T> occurrences;
  const uint32_t* sorted_ids;
  uint32_t level;

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    const TableJob job = jobs.Of(block);
    const uint32_t index =
        (block - job.first_block) * job.shape.rows_per_block() +
        job.shape.Row(thread);
    if (index >= TermsAtLevel(job.key_count, level)) return;
    const size_t span = size_t{1} << (level * kFanInBits);
    const uint32_t* ids = sorted_ids + job.first_position + index * span;
    if (Read(ids) != Read(ids + span - 1)) return;
    occurrences.ForColumns(job, thread, [&](auto terms, auto sum) {
      terms.AddTo(sum, level - 1, index * kFanIn, (index + 1) * kFanIn);
      sum.Store(terms.Partial(level, index));
    });
  }
};

// Writes each unique key's gradient and count.
template <typename T>
struct PushSparseKernel {
  Jobs<TableJob> jobs;
  Occurrences<T> occurrences;
  const uint32_t* run_starts;
  uint32_t* counts;
  bool accumulate;

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    const TableJob job = jobs.Of(block);
    const uint32_t index =
        (block - job.first_block) * job.shape.rows_per_block() +
        job.shape.Row(thread);
    if (index >= job.unique_count) return;
    const uint32_t id = job.first_id + index;
    const uint32_t begin = Read(run_starts + id) - job.first_position;
    const uint32_t end = Read(run_starts + id + 1) - job.first_position;
    if (job.shape.Lane(thread) == 0) counts[id] = end - begin;
    occurrences.ForColumns(job, thread, [&](auto terms, auto sum) {
      float* gradient =
          job.gradients + size_t{index} * job.shape.dim + terms.column;
      AddRun(terms, begin, end, sum);
      if (accumulate) sum.Add(sum.template Load</*kReadOnly=*/false>(gradient));
      sum.Store(gradient);
    });
  }

 private:
  // Takes the run's ragged ends from each level, and the rest from above.
  template <int kWidth>
  SHERWOOD_DEVICE static void AddRun(const Terms<T, kWidth>& terms,
                                     uint32_t begin, uint32_t end,
                                     Columns<kWidth>& sum) {
    uint32_t level = 0;
    SHERWOOD_NO_UNROLL
    for (; level < kFoldLevels; ++level) {
      const uint32_t begin_above = (begin + kFanIn - 1) / kFanIn;
      const uint32_t end_above = end / kFanIn;
      if (begin_above >= end_above) break;
      terms.AddTo(sum, level, begin, begin_above * kFanIn);
      terms.AddTo(sum, level, end_above * kFanIn, end);
      begin = begin_above;
      end = end_above;
    }
    terms.AddTo(sum, level, begin, end);
  }
};

}  // namespace sherwood::cuda
