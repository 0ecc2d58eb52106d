#pragma once

#include <cstdint>

namespace sherwood {

// The floating-point types of weights and gradients. fp16 has 11 bits of
// precision and ends at 65,504. bf16 has 8, and the range of fp32.
enum class Dtype : uint8_t { kFloat32, kFloat16, kBfloat16 };

}  // namespace sherwood
