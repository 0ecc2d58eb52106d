#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <random>
#include <vector>

#include "client/cuda/backend.h"

namespace sherwood::cuda {

// Runs the kernels' own source on the host, one thread at a time in a seeded,
// shuffled order. Queued work runs as late as a stream may run it, so code that
// forgets to wait sees stale data. New memory is full of rubbish.
class HostBackend final : public Backend {
 public:
  explicit HostBackend(uint64_t seed, Allocator allocator = {})
      : allocator_(std::move(allocator)), random_(seed) {}
  ~HostBackend() override;

  void AdoptThread() override {}
  void Begin(Stream) override {}
  MaybeError End() override {
    if (eager) Synchronize();
    return TakeError();
  }
  MaybeError TakeError() override;
  MaybeError Await(Marker marker) override;
  void* AllocatePinned(size_t bytes) override;
  void* Reallocate(void* old, size_t bytes) override;
  void Mark(Marker marker) override { marks_[marker] = done_ + queue_.size(); }
  void Copy(void* to, const void* from, size_t bytes) override;
  void Launch(const Kernel& kernel, uint32_t blocks) override;
  void ExclusiveSum(uint32_t* values, uint32_t count) override;
  void SortPairs(const uint32_t* keys, const uint32_t* values, uint32_t count,
                 int key_bits, uint32_t* sorted_keys,
                 uint32_t* sorted_values) override;

  // Runs everything that is queued.
  void Synchronize() { RunUpTo(done_ + queue_.size()); }

  bool is_idle() const { return queue_.empty(); }

  bool eager = false;  // Runs queued work at End.
  int allocations = 0;
  int launches = 0;
  int failing_allocation = -1;  // Counted from 0.

 private:
  void Queue(std::function<void()> work);
  void RunUpTo(size_t end);

  const Allocator allocator_;
  std::vector<void*> callers_memory_;
  std::mt19937_64 random_;
  std::deque<std::function<void()>> queue_;
  size_t done_ = 0;
  std::array<size_t, kMarkerCount> marks_ = {};
  std::vector<void*> memory_;
  void* scratch_ = nullptr;
  MaybeError error_;
};

}  // namespace sherwood::cuda
