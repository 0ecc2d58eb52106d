#pragma once

#include <cstddef>
#include <stdexcept>
#include <vector>

#include "client/cuda/backend.h"

namespace sherwood::cuda {

inline void Must(const MaybeError& error) {
  if (error) throw std::runtime_error(error->message);
}

// The caller's side of a test: arrays on a backend's device. Each method waits
// for all queued work.
class DeviceMemory {
 public:
  explicit DeviceMemory(Backend& backend) : backend_(backend) {}

  // Returns null if the device is too small.
  template <typename T>
  T* TryAllocate(size_t count) {
    backend_.Begin(nullptr);
    void* memory = backend_.Reallocate(nullptr, count * sizeof(T));
    return backend_.End() ? nullptr : static_cast<T*>(memory);
  }

  template <typename T>
  T* Put(const std::vector<T>& values) {
    if (values.empty()) return nullptr;
    T* memory = TryAllocate<T>(values.size());
    Copy(memory, values.data(), values.size() * sizeof(T));
    return memory;
  }

  template <typename T>
  std::vector<T> Get(const T* from, size_t count) {
    std::vector<T> values(count);
    Copy(values.data(), from, count * sizeof(T));
    return values;
  }

  void Copy(void* to, const void* from, size_t bytes) {
    backend_.Begin(nullptr);
    backend_.Copy(to, from, bytes);
    backend_.Mark(Backend::kGradientsDownloaded);
    Must(backend_.End());
    Must(backend_.Await(Backend::kGradientsDownloaded));
  }

 private:
  Backend& backend_;
};

}  // namespace sherwood::cuda
