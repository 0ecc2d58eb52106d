#include "tests/cuda/host_backend.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <new>
#include <numeric>
#include <utility>

namespace sherwood::cuda {
namespace {

constexpr std::align_val_t kAlignment{256};
// Tests of huge strides allocate gigabytes and touch a few pages.
constexpr size_t kMostRubbishBytes = 64 << 20;

// Visits 0 .. count - 1 in an order that `seed` picks, without storing it.
template <typename Visit>
void Shuffled(uint64_t count, uint64_t seed, Visit visit) {
  const uint64_t size = std::bit_ceil(count);
  const int shift = std::countr_zero(size) / 2 + 1;
  for (uint64_t i = 0; i < size; ++i) {
    // Each step is a bijection on [0, size).
    uint64_t x = (i * (seed | 1) + (seed >> 32)) & (size - 1);
    x = ((x ^ (x >> shift)) * 0x9e3779b97f4a7c15) & (size - 1);
    x ^= x >> shift;
    if (x < count) visit(x);
  }
}

}  // namespace

HostBackend::~HostBackend() {
  Synchronize();
  for (void* memory : memory_) operator delete(memory, kAlignment);
  for (void* memory : callers_memory_) allocator_.free(memory);
}

MaybeError HostBackend::TakeError() { return std::exchange(error_, {}); }

MaybeError HostBackend::Await(Marker marker) {
  RunUpTo(marks_[marker]);
  return TakeError();
}

void* HostBackend::AllocatePinned(size_t bytes) {
  if (allocations++ == failing_allocation)
    error_ = Error{Error::kOutOfMemory, "out of memory, as the test asked"};
  if (error_) return nullptr;
  void* memory = operator new(bytes, kAlignment);
  std::memset(memory, 0xcd, std::min(bytes, kMostRubbishBytes));
  memory_.push_back(memory);
  return memory;
}

void* HostBackend::Reallocate(void* old, size_t bytes) {
  if (allocator_.allocate) {
    Synchronize();
    if (std::erase(callers_memory_, old) > 0) allocator_.free(old);
    if (void* memory = allocator_.allocate(bytes, nullptr))
      return callers_memory_.emplace_back(memory);
    error_ = Error{Error::kOutOfMemory, "the caller's allocator has no memory"};
    return nullptr;
  }
  Queue([this, old] {
    if (std::erase(memory_, old) > 0) operator delete(old, kAlignment);
  });
  return AllocatePinned(bytes);
}

void HostBackend::Copy(void* to, const void* from, size_t bytes) {
  if (bytes > 0) Queue([=] { std::memcpy(to, from, bytes); });
}

void HostBackend::Launch(const Kernel& kernel, uint32_t blocks) {
  if (blocks == 0) return;
  ++launches;
  const auto run = [blocks, seed = random_()](const auto& body) {
    Shuffled(uint64_t{blocks} * kBlockThreads, seed, [&](uint64_t i) {
      body(static_cast<uint32_t>(i / kBlockThreads),
           static_cast<uint32_t>(i % kBlockThreads));
    });
  };
  Queue([=] { std::visit(run, kernel); });
}

void HostBackend::ExclusiveSum(uint32_t* values, uint32_t count) {
  // CUB allocates here, so this may fail with other work already queued.
  if (scratch_ == nullptr) scratch_ = AllocatePinned(1);
  ++launches;
  Queue([=] {
    uint32_t sum = 0;
    for (uint32_t i = 0; i < count; ++i) sum += std::exchange(values[i], sum);
  });
}

void HostBackend::SortPairs(const uint32_t* keys, const uint32_t* values,
                            uint32_t count, int key_bits, uint32_t* sorted_keys,
                            uint32_t* sorted_values) {
  ++launches;
  Queue([=] {
    const uint64_t mask = (uint64_t{1} << key_bits) - 1;
    std::vector<uint32_t> next(mask + 2);
    for (uint32_t i = 0; i < count; ++i) ++next[(keys[i] & mask) + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    for (uint32_t i = 0; i < count; ++i) {
      const uint32_t to = next[keys[i] & mask]++;
      sorted_keys[to] = keys[i];
      sorted_values[to] = values[i];
    }
  });
}

void HostBackend::Queue(std::function<void()> work) {
  if (!error_) queue_.push_back(std::move(work));
}

void HostBackend::RunUpTo(size_t end) {
  for (; done_ < end; ++done_) {
    queue_.front()();
    queue_.pop_front();
  }
}

}  // namespace sherwood::cuda
