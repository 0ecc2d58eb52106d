#include "base/pooled_array.h"

#include <sanitizer/asan_interface.h>

#include <array>
#include <atomic>
#include <bit>
#include <new>
#include <utility>
#include <vector>

#include "base/mutex.h"

namespace sherwood {
namespace {

constexpr size_t kLeastPooledBytes = 32 << 10;
constexpr size_t kMostIdleBytes = 128 << 20;
// This alignment keeps a row of 16 floats in one cache line.
constexpr std::align_val_t kAlignment{64};

bool IsPooled(size_t bytes) {
  return bytes >= kLeastPooledBytes && bytes <= kMostIdleBytes;
}

// Idle arrays, whose sizes are powers of two.
class Pool {
 public:
  static Pool& Get() {
    static Pool* const pool = new Pool;  // gRPC's threads may outlive main.
    return *pool;
  }

  std::byte* Take(size_t bytes) {
    const MutexLock lock(mutex_);
    std::vector<std::byte*>& idle = idle_[std::countr_zero(bytes)];
    if (idle.empty()) return nullptr;
    std::byte* data = idle.back();
    idle.pop_back();
    idle_bytes_ -= bytes;
    return data;
  }

  bool Keep(std::byte* data, size_t bytes) {
    const MutexLock lock(mutex_);
    if (idle_bytes_ + bytes > most_idle_bytes) return false;
    idle_[std::countr_zero(bytes)].push_back(data);
    idle_bytes_ += bytes;
    return true;
  }

  void Clear() {
    const MutexLock lock(mutex_);
    for (std::vector<std::byte*>& idle : idle_) {
      for (std::byte* data : std::exchange(idle, {}))
        operator delete(data, kAlignment);
    }
    idle_bytes_ = 0;
  }

  std::atomic<size_t> most_idle_bytes = kMostIdleBytes;

 private:
  Mutex mutex_;
  std::array<std::vector<std::byte*>, 64> idle_ ABSL_GUARDED_BY(mutex_);
  size_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

void LimitIdleArrays(size_t bytes) { Pool::Get().most_idle_bytes = bytes; }

void FreeIdleArrays() { Pool::Get().Clear(); }

PooledBytes::PooledBytes(size_t bytes) {
  const size_t capacity = IsPooled(bytes) ? std::bit_ceil(bytes) : bytes;
  std::byte* data = IsPooled(bytes) ? Pool::Get().Take(capacity) : nullptr;
  if (data == nullptr)
    data = static_cast<std::byte*>(operator new(capacity, kAlignment));
  ASAN_POISON_MEMORY_REGION(data, capacity);
  ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  data_ = {data, Recycle{capacity}};
}

void PooledBytes::Recycle::operator()(std::byte* data) const {
  ASAN_POISON_MEMORY_REGION(data, capacity);
  if (!IsPooled(capacity) || !Pool::Get().Keep(data, capacity))
    operator delete(data, kAlignment);
}

}  // namespace sherwood
