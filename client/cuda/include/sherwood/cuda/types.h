// Descriptions of the caller's device memory. None of them owns anything.

#pragma once

#include <cstdint>

#include "sherwood/dtype.h"
#include "sherwood/pooling.h"

struct CUstream_st;

namespace sherwood::cuda {

// The same type as cudaStream_t.
using Stream = CUstream_st*;

using sherwood::Dtype;

// One feature's keys. Bag i is keys[offsets[i]] up to keys[offsets[i + 1]].
// Offsets start at 0, never decrease and end at key_count.
struct Bags {
  const uint64_t* keys = nullptr;  // Device, [key_count].
  int64_t key_count = 0;
  Pooling pooling = Pooling::kNone;
  const int64_t* offsets = nullptr;  // Device, [bag_count + 1]; null for kNone.
  int64_t bag_count = 0;             // 0 for kNone.
  const float* weights = nullptr;    // Device, [key_count], or null.
};

// One row for each bag of a feature (each key, for kNone), as wide as its
// table. It may be a slice of the columns of a wider tensor.
template <typename Void>
struct BasicMatrix {
  Void* data = nullptr;    // Device; aligned to its element type.
  int64_t row_stride = 0;  // In elements.
};
using Matrix = BasicMatrix<void>;
using ConstMatrix = BasicMatrix<const void>;

}  // namespace sherwood::cuda
