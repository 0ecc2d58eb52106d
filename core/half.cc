#include "core/half.h"

namespace sherwood {

void Narrow(Dtype dtype, std::span<const float> from, void* to) {
  if (dtype == Dtype::kFloat32) {
    std::ranges::copy(from, static_cast<float*>(to));
    return;
  }
  WithHalf(dtype, [=]<typename Half>(Half) {
    std::ranges::transform(from, static_cast<uint16_t*>(to), [](float value) {
      return RoundToNearest<Half>(value);
    });
  });
}

void Widen(Dtype dtype, const void* from, std::span<float> to) {
  if (dtype == Dtype::kFloat32) {
    std::copy_n(static_cast<const float*>(from), to.size(), to.data());
    return;
  }
  WithHalf(dtype, [=]<typename Half>(Half) {
    std::ranges::transform(
        std::span(static_cast<const uint16_t*>(from), to.size()), to.data(),
        [](uint16_t half) { return Half::Widen(half); });
  });
}

}  // namespace sherwood
