// Laying out launches on the host.

#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "client/cuda/backend.h"
#include "client/cuda/buffer.h"
#include "core/half.h"

namespace sherwood::cuda {

constexpr uint32_t BlocksFor(size_t items, uint32_t items_per_block) {
  return static_cast<uint32_t>((items + items_per_block - 1) / items_per_block);
}

// Returns log2 of the fewest lanes, up to a whole block, that give each item a
// lane.
constexpr uint8_t LaneBitsFor(uint32_t items) {
  return static_cast<uint8_t>(
      std::min<uint32_t>(std::bit_width(std::max(items, 1U) - 1), kBlockBits));
}

constexpr RowShape ShapeFor(uint32_t dim, uint32_t width) {
  return {static_cast<uint16_t>(dim), static_cast<uint8_t>(width),
          LaneBitsFor(dim / width)};
}

// Returns the most elements that one aligned access can move, in every row.
template <typename Void>
uint32_t WidthFor(uint32_t dim, Dtype dtype, BasicMatrix<Void> matrix) {
  const size_t first =
      reinterpret_cast<uintptr_t>(matrix.data) / BytesOf(dtype);
  const size_t all = first | static_cast<size_t>(matrix.row_stride) | dim;
  if (BytesOf(dtype) == 2 && all % 8 == 0) return 8;
  if (all % 4 == 0) return 4;
  return all % 2 == 0 ? 2 : 1;
}

// Calls body(T{}) with the element type of `dtype`.
template <typename Body>
void WithType(Dtype dtype, Body body) {
  switch (dtype) {
    case Dtype::kFloat32:
      return body(float{});
    case Dtype::kFloat16:
      return body(__half{});
    case Dtype::kBfloat16:
      return body(__nv_bfloat16{});
  }
}

// Collects small arrays, and sends them to the device in one copy.
class Upload {
 public:
  // Where an array went. It has an address once the upload is sent.
  template <typename T>
  struct Place {
    size_t offset = 0;
  };

  void Clear() { bytes_.clear(); }

  template <typename T>
  Place<T> Add(std::span<const T> values) {
    const size_t offset = bytes_.size();
    bytes_.resize(offset +
                  size_t{BlocksFor(values.size_bytes(), kAccessBytes)} *
                      kAccessBytes);
    std::ranges::copy(std::as_bytes(values), bytes_.data() + offset);
    return {offset};
  }

  // The previous Send's copy must have finished. Returns false on failure.
  [[nodiscard]] bool Send(Backend& backend) {
    if (!pinned_.Reserve(backend, bytes_.size()) ||
        !device_.Reserve(backend, bytes_.size()))
      return false;
    std::ranges::copy(bytes_, pinned_.data());
    backend.Copy(device_.data(), pinned_.data(), bytes_.size());
    return true;
  }

  template <typename T>
  T* At(Place<T> place) const {
    return reinterpret_cast<T*>(device_.data() + place.offset);
  }

 private:
  std::vector<std::byte> bytes_;
  PinnedBuffer<std::byte> pinned_;
  Buffer<std::byte> device_;
};

// Builds the Jobs of one launch.
template <typename Job>
class JobList {
 public:
  void Clear() {
    jobs_.clear();
    job_of_block_.clear();
  }

  void Add(Job job, size_t items, uint32_t items_per_block) {
    job.first_block = blocks();
    job_of_block_.insert(job_of_block_.end(), BlocksFor(items, items_per_block),
                         static_cast<uint16_t>(jobs_.size()));
    jobs_.push_back(job);
  }

  void AddTo(Upload& upload) {
    jobs_place_ = upload.Add<Job>(jobs_);
    blocks_place_ = upload.Add<uint16_t>(job_of_block_);
  }

  Jobs<Job> OnDevice(const Upload& upload) const {
    return {upload.At(jobs_place_), upload.At(blocks_place_)};
  }

  uint32_t blocks() const {
    return static_cast<uint32_t>(job_of_block_.size());
  }

 private:
  std::vector<Job> jobs_;
  std::vector<uint16_t> job_of_block_;
  Upload::Place<Job> jobs_place_;
  Upload::Place<uint16_t> blocks_place_;
};

}  // namespace sherwood::cuda
