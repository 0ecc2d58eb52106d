#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>

namespace sherwood {

// An uninitialized array that is recycled if it is large. malloc would return
// it to the kernel and fault it in again for every call, and a library must not
// tune its host's malloc.
class PooledBytes {
 public:
  PooledBytes() = default;
  explicit PooledBytes(size_t bytes);

  std::byte* data() const { return data_.get(); }

 private:
  struct Recycle {
    size_t capacity;
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Recycle> data_;
};

// Gives the arrays that wait to be recycled back to malloc.
void FreeIdleArrays();
// Sets how many bytes of arrays may wait to be recycled. The default is 128
// MiB.
void LimitIdleArrays(size_t bytes);

template <typename T>
  requires std::is_trivially_copyable_v<T>
class PooledArray {
 public:
  PooledArray() = default;
  explicit PooledArray(size_t size) : bytes_(size * sizeof(T)), size_(size) {}

  T* data() const { return reinterpret_cast<T*>(bytes_.data()); }
  size_t size() const { return size_; }
  T* begin() const { return data(); }
  T* end() const { return data() + size_; }
  T& operator[](size_t index) const { return data()[index]; }
  std::span<T> span() const { return {data(), size_}; }

 private:
  PooledBytes bytes_;
  size_t size_ = 0;
};

}  // namespace sherwood
