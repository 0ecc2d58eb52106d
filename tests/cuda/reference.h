// Checks a batch's pull and push against plain loops in double precision, which
// share no code with the kernels.

#pragma once

#include <cstdint>
#include <source_location>
#include <string>
#include <vector>

#include "client/cuda/expander.h"
#include "client/cuda/key_index.h"
#include "client/cuda/reducer.h"
#include "tests/cuda/device_memory.h"

namespace sherwood::cuda {

// Throws unless `holds`.
void Expect(bool holds, const char* what,
            std::source_location where = std::source_location::current());

struct TestFeature {
  uint32_t table = 0;
  Pooling pooling = Pooling::kNone;
  std::vector<uint64_t> keys;
  std::vector<int64_t> offsets;
  std::vector<float> weights;
  // How the offsets are given: whole, without the last, from 7, or not at all.
  enum Form : uint8_t { kWhole, kOpen, kShifted, kEven } form = kWhole;
  bool unused = false;  // It gets no gradient.
};

struct TestBatch {
  std::vector<uint32_t> dims;
  std::vector<TestFeature> features;
  Dtype dtype = Dtype::kFloat32;
  // Elements before each matrix, and between its rows. They must stay as is.
  int lead = 0;
  int gap = 0;
  Padding padding;
};

// The row that the tests' imaginary server holds.
float RowValue(uint32_t table, uint64_t key, uint32_t column);

struct Rig {
  explicit Rig(Backend& device) : backend(device) { backend.headroom = false; }

  std::vector<FeatureInput> Put(const TestBatch& batch);

  // Brings the batch's rows to the device.
  void Fetch(const TestBatch& batch);

  // Checks everything. Returns a digest of the bits that came out.
  uint64_t Check(const TestBatch& batch);

  Backend& backend;
  DeviceMemory memory{backend};
  KeyIndex index{backend};
  Expander expander{backend, index};
  Reducer reducer{backend, index};
};

}  // namespace sherwood::cuda
