// Descriptions of the caller's device memory.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "sherwood/dtype.h"
#include "sherwood/pooling.h"

struct CUstream_st;

namespace sherwood::cuda {

// The same type as cudaStream_t.
using Stream = CUstream_st*;

using sherwood::Dtype;

// One feature's keys. Bag i is keys[offsets[i]] up to keys[offsets[i + 1]].
// Offsets start at 0, never decrease and end at key_count. With pooling and no
// offsets, the bags are all of one size.
struct Bags {
  // Returns false if each key is known to be a bag of its own.
  constexpr bool needs_offsets() const {
    return pooling != Pooling::kNone &&
           (offsets != nullptr || bag_count != key_count);
  }

  const uint64_t* keys = nullptr;  // Device, [key_count].
  int64_t key_count = 0;
  Pooling pooling = Pooling::kNone;
  const int64_t* offsets = nullptr;  // Device, [bag_count + 1]; null for kNone.
  int64_t bag_count = 0;             // 0 for kNone.
  const float* weights = nullptr;    // Device, [key_count], or null.
  // Every offset is this much higher, as in a part of a longer array.
  int64_t first_offset = 0;
  bool omits_last_offset = false;  // There are only bag_count offsets.
};

// Provides device memory from the caller's own pool, such as a framework's.
// Both functions run on the thread that calls the lookup, or that destroys it.
struct Allocator {
  // Returns memory for use in the stream's order, or null if there is none.
  std::function<void*(size_t bytes, Stream stream)> allocate;
  // The device has finished with the memory by then.
  std::function<void(void* memory)> free;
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
