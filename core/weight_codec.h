#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/copy_row.h"
#include "core/half.h"
#include "sherwood/precision.h"

namespace sherwood {

inline constexpr std::array kPrecisionNames = {"float32", "float16", "bfloat16",
                                               "int8"};

constexpr const char* ToString(Precision precision) {
  return kPrecisionNames.at(static_cast<size_t>(precision));
}
constexpr Precision PrecisionOf(Dtype dtype) {
  return static_cast<Precision>(dtype);
}

// Turns a row's weights into the bytes that are served, and back, with the same
// bits on every CPU. An int8 row has PyTorch's layout: the codes, and then a
// float32 scale and bias. Rows are aligned as one of their weights is.
class WeightCodec {
 public:
  WeightCodec(Precision precision, uint32_t dim)
      : precision_(precision), dim_(dim) {}
  bool operator==(const WeightCodec&) const = default;

  Precision precision() const { return precision_; }
  uint32_t dim() const { return dim_; }
  size_t bytes() const {
    return precision_ == Precision::kInt8 ? dim_ + sizeof(Scale)
                                          : dim_ * BytesOf(dtype());
  }

  // Encodes finite weights. Returns false if one was too large for the type,
  // and has been clamped.
  bool Encode(const float* weights, std::byte* row) const;

  void Decode(const std::byte* row, float* weights) const {
    if (precision_ == Precision::kFloat32) return CopyRow(row, dim_, weights);
    if (precision_ != Precision::kInt8)
      return Widen(dtype(), row, {weights, dim_});
    Dequantize(row, weights);
  }

 private:
  struct Scale {
    float step;
    float least;
  };

  Dtype dtype() const { return static_cast<Dtype>(precision_); }
  bool Quantize(const float* weights, std::byte* row) const;
  void Dequantize(const std::byte* row, float* weights) const;

  Precision precision_;
  uint32_t dim_;
};

}  // namespace sherwood
