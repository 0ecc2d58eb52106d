#pragma once

#include <algorithm>
#include <cstddef>

#include "client/cuda/backend.h"

namespace sherwood::cuda {

// An array that only grows, in memory that its backend owns.
template <typename T, Memory kMemory = Memory::kDevice>
class Buffer {
 public:
  // Makes room for `count` elements, and may discard the contents. Returns null
  // if that failed, in which case the backend holds the error.
  T* Reserve(Backend& backend, size_t count) {
    if (data_ != nullptr && count <= capacity_) return data_;
    capacity_ =
        std::max<size_t>(backend.headroom ? count + count / 2 : count, 1);
    const size_t bytes = capacity_ * sizeof(T);
    data_ = static_cast<T*>(kMemory == Memory::kDevice
                                ? backend.Reallocate(data_, bytes)
                                : backend.AllocatePinned(bytes));
    return data_;
  }

  T* data() const { return data_; }

 private:
  T* data_ = nullptr;
  size_t capacity_ = 0;
};

template <typename T>
using PinnedBuffer = Buffer<T, Memory::kPinned>;

}  // namespace sherwood::cuda
