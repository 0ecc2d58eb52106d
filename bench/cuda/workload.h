// What the GPU benchmarks share: their keys, and device arrays to hold them.

#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "base/mix.h"
#include "bench/zipf.h"

namespace sherwood::bench {

inline constexpr size_t kFeatures = 26;

// Keys for each feature in turn: Zipf with exponent 1.05 over a million keys.
inline std::vector<uint64_t> ZipfKeys(size_t keys_per_feature, uint64_t seed) {
  static const Zipf zipf(1'000'000, 1.05);
  std::mt19937_64 random(seed);
  std::vector<uint64_t> keys(kFeatures * keys_per_feature);
  for (size_t i = 0; i < keys.size(); ++i)
    keys[i] = Mix64((i / keys_per_feature) << 32 | zipf(random));
  return keys;
}

inline std::vector<int64_t> EvenOffsets(size_t bags, size_t bag_size) {
  std::vector<int64_t> offsets(bags + 1);
  for (size_t i = 0; i <= bags; ++i)
    offsets[i] = static_cast<int64_t>(i * bag_size);
  return offsets;
}

inline void Check(cudaError_t code) {
  if (code == cudaSuccess) return;
  std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(code));
  std::exit(1);
}

template <typename T>
using DeviceArray = std::unique_ptr<T, decltype(&cudaFree)>;

template <typename T>
DeviceArray<T> Allocate(size_t count) {
  void* memory = nullptr;
  Check(cudaMalloc(&memory, count * sizeof(T)));
  return {static_cast<T*>(memory), cudaFree};
}

template <typename T>
DeviceArray<T> ToDevice(const std::vector<T>& values) {
  DeviceArray<T> array = Allocate<T>(values.size());
  Check(cudaMemcpy(array.get(), values.data(), values.size() * sizeof(T),
                   cudaMemcpyHostToDevice));
  return array;
}

// The median over 7 rounds, after one to warm up, of the wall-clock
// microseconds for each step(i), the device's work included.
template <typename Step>
double Microseconds(int steps, Step step) {
  std::vector<double> rounds;
  for (int round = 0; round < 8; ++round) {
    Check(cudaDeviceSynchronize());
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < steps; ++i) step(i);
    Check(cudaDeviceSynchronize());
    const std::chrono::duration<double, std::micro> time =
        std::chrono::steady_clock::now() - start;
    if (round > 0) rounds.push_back(time.count() / steps);
  }
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2];
}

}  // namespace sherwood::bench
