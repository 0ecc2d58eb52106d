// Removes duplicate keys, through a hash table and without a sort.
//
// A batch's keys are laid end to end, table by table; an index into that array
// is a *position*. A bucket ends up holding the first position of its key, so
// no key value is reserved, and unique keys get their *ids* in order of first
// appearance whichever thread wins a race.

#pragma once

#include <cstddef>
#include <cstdint>

#include "base/mix.h"
#include "client/cuda/kernels/device.h"

namespace sherwood::cuda {

inline constexpr uint32_t kVacant = UINT32_MAX;
inline constexpr uint32_t kBucketsPerKey = 2;
inline constexpr uint32_t kKeysPerThread = 4;
inline constexpr uint32_t kKeysPerBlock = kKeysPerThread * kBlockThreads;

// Returns the i-th item that a thread takes. A warp's items are adjacent.
constexpr uint32_t ItemOf(uint32_t block, uint32_t thread, uint32_t i) {
  return block * kKeysPerBlock + i * kBlockThreads + thread;
}

struct alignas(kAccessBytes) FeatureJob {
  const uint64_t* keys;
  const int64_t* offsets;  // Or null.
  const float* weights;    // Or null.
  int64_t offset_base;     // What the caller's offsets start at.
  uint32_t given_offsets;  // How many of those there are.
  bool has_bags;           // If false, each key is a bag.
  bool mean;
  uint32_t key_count;
  uint32_t bag_count;
  uint32_t first_position;
  uint32_t first_offset;
  uint32_t first_bucket;  // Features of one table share their buckets.
  uint32_t bucket_count;
  uint32_t feature;
  uint32_t first_block;
};

// Copies the caller's arrays, checks the offsets and empties the buckets.
struct GatherKernel {
  Jobs<FeatureJob> jobs;
  uint64_t* keys;
  uint32_t* offsets;
  float* weights;
  uint32_t* buckets;
  uint32_t* bad_feature;  // Lowered to the first feature with bad offsets.

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    const FeatureJob job = jobs.Of(block);
    SHERWOOD_UNROLL
    for (uint32_t i = 0; i < kKeysPerThread; ++i) {
      const uint32_t item = ItemOf(block - job.first_block, thread, i);
      if (item < job.key_count) CopyKey(job, item);
      if (job.has_bags && item <= job.bag_count) CopyOffset(job, item);
    }
  }

 private:
  SHERWOOD_DEVICE void CopyKey(const FeatureJob& job, uint32_t item) const {
    const uint32_t position = job.first_position + item;
    keys[position] = Read(job.keys + item);
    if (job.weights != nullptr) weights[position] = Read(job.weights + item);
    reinterpret_cast<Pack<uint32_t, kBucketsPerKey>*>(buckets)[position] = {
        {kVacant, kVacant}};
  }

  SHERWOOD_DEVICE static uint64_t OffsetAt(const FeatureJob& job,
                                           uint32_t item) {
    if (item < job.given_offsets)
      return static_cast<uint64_t>(Read(job.offsets + item)) - job.offset_base;
    return item == job.bag_count ? job.key_count
                                 : item * (job.key_count / job.bag_count);
  }

  SHERWOOD_DEVICE void CopyOffset(const FeatureJob& job, uint32_t item) const {
    const uint64_t offset = OffsetAt(job, item);
    const bool starts_well = item > 0 || offset == 0;
    const bool goes_on_well = item == job.bag_count
                                  ? offset == job.key_count
                                  : offset <= OffsetAt(job, item + 1);
    if (!starts_well || !goes_on_well) LowerTo(bad_feature, job.feature);
    offsets[job.first_offset + item] = static_cast<uint32_t>(offset);
  }
};

// Leaves the padding key out of its bags, by giving every key a weight: 0 for
// that one, and for the others what pooling the rest would multiply them by.
struct PadKernel {
  Jobs<FeatureJob> jobs;
  const uint64_t* keys;
  const uint32_t* offsets;
  float* weights;
  Padding padding;

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    const FeatureJob job = jobs.Of(block);
    for (uint32_t i = 0; i < kKeysPerThread; ++i) {
      const uint32_t bag = ItemOf(block - job.first_block, thread, i);
      if (bag < job.bag_count) Weigh(job, Start(job, bag), Start(job, bag + 1));
    }
  }

 private:
  // Bad offsets have not been reported yet.
  SHERWOOD_DEVICE uint32_t Start(const FeatureJob& job, uint32_t bag) const {
    if (job.has_bags) bag = Read(offsets + job.first_offset + bag);
    return job.first_position + Least(bag, job.key_count);
  }

  SHERWOOD_DEVICE void Weigh(const FeatureJob& job, uint32_t begin,
                             uint32_t end) const {
    uint32_t kept = 0;
    for (uint32_t i = begin; job.mean && i < end; ++i)
      kept += padding.Is(Read(keys + i)) ? 0 : 1;
    const float share = kept > 1 ? 1 / static_cast<float>(kept) : 1;
    for (uint32_t i = begin; i < end; ++i) {
      const float weight = job.weights != nullptr ? weights[i] : share;
      weights[i] = padding.Is(Read(keys + i)) ? 0 : weight;
    }
  }
};

// Finds each key's bucket, by linear probing.
struct InsertKernel {
  Jobs<FeatureJob> jobs;
  const uint64_t* keys;
  uint32_t* buckets;
  uint32_t* bucket_of;
  uint64_t seed;

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    const FeatureJob job = jobs.Of(block);
    for (uint32_t i = 0; i < kKeysPerThread; ++i) {
      const uint32_t item = ItemOf(block - job.first_block, thread, i);
      if (item >= job.key_count) return;
      const uint32_t position = job.first_position + item;
      bucket_of[position] = job.first_bucket + Insert(job, position);
    }
  }

 private:
  SHERWOOD_DEVICE uint32_t Insert(const FeatureJob& job,
                                  uint32_t position) const {
    const uint64_t key = Read(keys + position);
    uint32_t index = ScaleHash(Mix64(key ^ seed), job.bucket_count);
    while (true) {
      uint32_t* bucket = buckets + job.first_bucket + index;
      const uint32_t holder = ClaimIfVacant(bucket, kVacant, position);
      if (holder == kVacant) return index;
      if (Read(keys + holder) == key) {
        if (position < holder) LowerTo(bucket, position);
        return index;
      }
      if (++index == job.bucket_count) index = 0;
    }
  }
};

// Turns each position's bucket into the first position of its key.
struct ResolveKernel {
  const uint32_t* buckets;
  uint32_t* bucket_then_first;
  uint32_t* is_first;  // [key_count + 1]: the scan leaves the total at the end.
  uint32_t key_count;

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    uint32_t first[kKeysPerThread];
    SHERWOOD_UNROLL
    for (uint32_t i = 0; i < kKeysPerThread; ++i) {
      const uint32_t position = ItemOf(block, thread, i);
      first[i] = position < key_count
                     ? Read(buckets + bucket_then_first[position])
                     : kVacant;
    }
    SHERWOOD_UNROLL
    for (uint32_t i = 0; i < kKeysPerThread; ++i) {
      const uint32_t position = ItemOf(block, thread, i);
      if (position < key_count) bucket_then_first[position] = first[i];
      if (position <= key_count) is_first[position] = first[i] == position;
    }
  }
};

// Turns each first position into an id, and lists the unique keys.
struct NumberKernel {
  const uint64_t* keys;
  const uint32_t* firsts_before;
  uint32_t* first_then_id;
  uint64_t* unique_keys;
  uint32_t key_count;

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    uint32_t first[kKeysPerThread];
    uint32_t id[kKeysPerThread];
    SHERWOOD_UNROLL
    for (uint32_t i = 0; i < kKeysPerThread; ++i) {
      const uint32_t position = ItemOf(block, thread, i);
      first[i] = position < key_count ? first_then_id[position] : 0;
      id[i] = Read(firsts_before + first[i]);
    }
    SHERWOOD_UNROLL
    for (uint32_t i = 0; i < kKeysPerThread; ++i) {
      const uint32_t position = ItemOf(block, thread, i);
      if (position >= key_count) return;
      first_then_id[position] = id[i];
      if (first[i] == position) unique_keys[id[i]] = Read(keys + position);
    }
  }
};

// Writes the outcome to pinned memory. A copy would need its size from the
// host, and so would queue behind whatever the caller has launched since.
struct ExportKernel {
  static constexpr uint32_t kBlocks = 64;  // Enough to fill the bus.

  const uint64_t* unique_keys;
  const uint32_t* firsts_before;
  const uint32_t* table_positions;  // [table_count + 1]
  const uint32_t* bad_feature;
  uint32_t table_count;
  uint64_t* host_keys;
  uint32_t* host_table_ids;  // [table_count + 1]
  uint32_t* host_bad_feature;

  SHERWOOD_DEVICE void operator()(uint32_t block, uint32_t thread) const {
    constexpr uint32_t kStride = kBlocks * kBlockThreads;
    const uint32_t start = block * kBlockThreads + thread;
    for (uint32_t table = start; table <= table_count; table += kStride) {
      host_table_ids[table] = firsts_before[table_positions[table]];
    }
    using Pair = Pack<uint64_t, 2>;
    const uint32_t count = firsts_before[table_positions[table_count]];
    for (uint32_t pair = start; pair < count / 2; pair += kStride) {
      Write(reinterpret_cast<Pair*>(host_keys) + pair,
            Read(reinterpret_cast<const Pair*>(unique_keys) + pair));
    }
    if (start == 0) {
      if (count % 2 == 1) host_keys[count - 1] = unique_keys[count - 1];
      *host_bad_feature = *bad_feature;
    }
  }
};

}  // namespace sherwood::cuda
