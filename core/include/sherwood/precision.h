#pragma once

#include <cstdint>

namespace sherwood {

// How a follower or a frozen table holds weights. The first three are as in
// Dtype. kInt8 has a byte for each weight, and a scale and a bias for each row,
// so a weight is off by at most 1/510 of its row's range.
enum class Precision : uint8_t { kFloat32, kFloat16, kBfloat16, kInt8 };

}  // namespace sherwood
