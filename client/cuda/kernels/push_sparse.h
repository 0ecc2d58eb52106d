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
// A thread hides memory latency by loading this many rows at once.
inline constexpr int kTermsAtOnce = 4;

// How many partial sums a table has at `level`; level 0 is the occurrences.
constexpr uint32_t TermsAtLevel(uint32_t key_count, uint32_t level) {
  return key_count >> (level * kFanInBits);
}

// Where an occurrence's gradient is, and what pooling multiplied its row by.
struct alignas(kAccessBytes) Source {
  const void* row;  // Null if its feature has no gradient.
  float scale;
  uint32_t unused;
};

struct alignas(kAccessBytes) TraceJob {
  const char* gradients;  // Or null, with a stride of 0.
  int64_t stride_bytes;
  const uint32_t* offsets;  // Null if each key is a bag.
  const float* weights;     // Or null.
  uint32_t first_position;
  uint32_t bag_count;
  RowShape shape;  // Lanes share a bag's keys.
  bool mean;
  uint32_t first_block;
};

// Lists the sources in sorted order, so that a run's lie side by side.
struct TraceKernel {
  Jobs<TraceJob> jobs;
  const uint32_t* ranks;  // Where each position is in that order.
  Source* sources;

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
      sources[Read(ranks + job.first_position + key)] = {
          job.gradients + bag * job.stride_bytes,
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

// Finds where each id's run starts, where the last one ends, and where each
// position went.
struct FindRunsKernel {
  const uint32_t* sorted_ids;
  const uint32_t* sorted_positions;
  uint32_t* run_starts;
  uint32_t* ranks;
  uint32_t key_count;

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    SHERWOOD_UNROLL
    for (uint32_t i = 0; i < kKeysPerThread; ++i) {
      const uint32_t item = ItemOf(block, thread, i);
      if (item >= key_count) return;
      const uint32_t id = Read(sorted_ids + item);
      ranks[Read(sorted_positions + item)] = item;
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
  using Sum = Columns<kWidth>;

  const TableJob& job;
  const Source* sources;  // The table's own.
  uint32_t column;

  SHERWOOD_DEVICE float* Partial(uint32_t level, size_t index) const {
    SHERWOOD_UNROLL
    for (uint32_t below = 1; below < kFoldLevels; ++below) {
      if (below < level) index += TermsAtLevel(job.key_count, below);
    }
    return job.partials + index * job.shape.dim + column;
  }

  // Starts all the loads of these sources before any is used.
  SHERWOOD_DEVICE void Load(const Source (&from)[kTermsAtOnce],
                            Sum (&rows)[kTermsAtOnce]) const {
    SHERWOOD_UNROLL
    for (int i = 0; i < kTermsAtOnce; ++i) {
      rows[i] = {};
      if (from[i].row != nullptr)
        rows[i] = Sum::Load(static_cast<const T*>(from[i].row) + column);
    }
  }

  // Adds terms [begin, end) of a level, in order.
  SHERWOOD_DEVICE void AddTo(Sum& sum, uint32_t level, uint32_t begin,
                             uint32_t end) const {
    SHERWOOD_NO_UNROLL
    for (; begin < end; begin += kTermsAtOnce) {
      if (level == 0) {
        AddOccurrences(sum, begin, end);
      } else {
        AddPartials(sum, Partial(level, begin), end - begin);
      }
    }
  }

  // Takes a run's ragged ends from each level, and the rest from above.
  SHERWOOD_DEVICE void AddRun(Sum& sum, uint32_t begin, uint32_t end) const {
    uint32_t level = 0;
    SHERWOOD_NO_UNROLL
    for (; level < kFoldLevels; ++level) {
      const uint32_t begin_above = (begin + kFanIn - 1) / kFanIn;
      const uint32_t end_above = end / kFanIn;
      if (begin_above >= end_above) break;
      AddTo(sum, level, begin, begin_above * kFanIn);
      AddTo(sum, level, end_above * kFanIn, end);
      begin = begin_above;
      end = end_above;
    }
    AddTo(sum, level, begin, end);
  }

 private:
  SHERWOOD_DEVICE void AddOccurrences(Sum& sum, uint32_t begin,
                                      uint32_t end) const {
    Source from[kTermsAtOnce] = {};
    SHERWOOD_UNROLL
    for (int i = 0; i < kTermsAtOnce; ++i) {
      if (begin + i < end) from[i] = Read(sources + begin + i);
    }
    Sum rows[kTermsAtOnce];
    Load(from, rows);
    SHERWOOD_UNROLL
    for (int i = 0; i < kTermsAtOnce; ++i) sum.Add(rows[i], from[i].scale);
  }

  SHERWOOD_DEVICE void AddPartials(Sum& sum, const float* first,
                                   uint32_t count) const {
    Sum rows[kTermsAtOnce] = {};
    SHERWOOD_UNROLL
    for (uint32_t i = 0; i < kTermsAtOnce; ++i) {
      if (i < count) rows[i] = Sum::Load(first + size_t{i} * job.shape.dim);
    }
    SHERWOOD_UNROLL
    for (int i = 0; i < kTermsAtOnce; ++i) sum.Add(rows[i]);
  }
};

// Calls body(terms) for each of a thread's columns.
template <typename T, typename Body>
SHERWOOD_DEVICE void ForTerms(const TableJob& job, const Source* sources,
                              uint32_t thread, Body body) {
  WithWidth<T>(job.shape.width, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    SHERWOOD_NO_UNROLL
    for (uint32_t column = job.shape.Lane(thread) * kWidth;
         column < job.shape.dim; column += job.shape.lanes() * kWidth)
      body(Terms<T, kWidth>{job, sources + job.first_position, column});
  });
}

// Makes the partial sums of one level from the level below.
template <typename T>
struct FoldKernel {
  Jobs<TableJob> jobs;
  const Source* sources;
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
    ForTerms<T>(job, sources, thread, [&](auto terms) {
      typename decltype(terms)::Sum sum = {};
      terms.AddTo(sum, level - 1, index * kFanIn, (index + 1) * kFanIn);
      sum.Store(terms.Partial(level, index));
    });
  }
};

// Writes each unique key's gradient and count.
//
// Most keys occur once, so a thread takes kTermsAtOnce keys to have as many
// rows in flight. Hot keys have low ids, so its keys lie far apart.
template <typename T>
struct PushSparseKernel {
  Jobs<TableJob> jobs;
  const Source* sources;
  const uint32_t* run_starts;
  const uint64_t* unique_keys;
  uint32_t* counts;
  Padding padding;  // It gets zeros, and a count of 0.
  bool accumulate;

  // How far apart a thread's keys are.
  static constexpr uint32_t StepFor(uint32_t unique_count) {
    return (unique_count + kTermsAtOnce - 1) / kTermsAtOnce;
  }

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    const TableJob job = jobs.Of(block);
    const uint32_t step = StepFor(job.unique_count);
    const uint32_t first =
        (block - job.first_block) * job.shape.rows_per_block() +
        job.shape.Row(thread);
    if (first >= step) return;
    ForTerms<T>(job, sources, thread, [&](auto terms) {
      uint32_t left = CopySingles(terms, first, step);
      SHERWOOD_NO_UNROLL
      for (uint32_t index = first; left != 0; left >>= 1, index += step) {
        if ((left & 1) != 0) SumRun(terms, index);
      }
    });
  }

 private:
  struct Run {
    uint32_t begin;
    uint32_t end;
  };

  SHERWOOD_DEVICE Run RunOf(const TableJob& job, uint32_t index) const {
    const uint32_t* start = run_starts + job.first_id + index;
    return {Read(start) - job.first_position,
            Read(start + 1) - job.first_position};
  }

  SHERWOOD_DEVICE bool IsPadding(const TableJob& job, uint32_t index) const {
    return padding.exists &&
           padding.Is(Read(unique_keys + job.first_id + index));
  }

  // Writes those of a thread's keys that occur once. Returns a bit for each of
  // the others.
  template <int kWidth>
  SHERWOOD_DEVICE uint32_t CopySingles(const Terms<T, kWidth>& terms,
                                       uint32_t first, uint32_t step) const {
    const TableJob& job = terms.job;
    Run runs[kTermsAtOnce];
    SHERWOOD_UNROLL
    for (int i = 0; i < kTermsAtOnce; ++i)
      runs[i] = RunOf(job, Least(first + i * step, job.unique_count - 1));
    Source from[kTermsAtOnce];
    SHERWOOD_UNROLL
    for (int i = 0; i < kTermsAtOnce; ++i)
      from[i] = Read(terms.sources + runs[i].begin);
    Columns<kWidth> rows[kTermsAtOnce];
    terms.Load(from, rows);
    uint32_t others = 0;
    SHERWOOD_UNROLL
    for (int i = 0; i < kTermsAtOnce; ++i) {
      const uint32_t index = first + i * step;
      if (index >= job.unique_count) continue;
      if (runs[i].end - runs[i].begin > 1 || IsPadding(job, index)) {
        others |= 1U << i;
        continue;
      }
      Columns<kWidth> sum = {};
      sum.Add(rows[i], from[i].scale);
      Finish(terms, index, 1, sum);
    }
    return others;
  }

  template <int kWidth>
  SHERWOOD_DEVICE void SumRun(const Terms<T, kWidth>& terms,
                              uint32_t index) const {
    const Run run =
        IsPadding(terms.job, index) ? Run{} : RunOf(terms.job, index);
    Columns<kWidth> sum = {};
    terms.AddRun(sum, run.begin, run.end);
    Finish(terms, index, run.end - run.begin, sum);
  }

  template <int kWidth>
  SHERWOOD_DEVICE void Finish(const Terms<T, kWidth>& terms, uint32_t index,
                              uint32_t count, Columns<kWidth>& sum) const {
    const TableJob& job = terms.job;
    float* gradient =
        job.gradients + size_t{index} * job.shape.dim + terms.column;
    if (accumulate) sum.Add(sum.template Load</*kReadOnly=*/false>(gradient));
    sum.Store(gradient);
    if (terms.column == 0) counts[job.first_id + index] = count;
  }
};

struct alignas(kAccessBytes) UncountJob {
  const uint32_t* ids;
  uint32_t key_count;
  uint32_t first_block;
};

// Takes the keys of features that have no gradient out of the counts.
struct UncountKernel {
  Jobs<UncountJob> jobs;
  const uint64_t* unique_keys;
  uint32_t* counts;
  Padding padding;

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    const UncountJob job = jobs.Of(block);
    for (uint32_t i = 0; i < kKeysPerThread; ++i) {
      const uint32_t item = ItemOf(block - job.first_block, thread, i);
      if (item >= job.key_count) return;
      const uint32_t id = Read(job.ids + item);
      if (!padding.Is(Read(unique_keys + id))) Decrement(counts + id);
    }
  }
};

}  // namespace sherwood::cuda
