// Compiled once for each Highway target, hence the guard that toggles.
#if defined(SHERWOOD_COLUMNS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHERWOOD_COLUMNS_INL_H
#undef SHERWOOD_COLUMNS_INL_H
#else
#define SHERWOOD_COLUMNS_INL_H
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sherwood::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <size_t kMostLanes, typename Body>
HWY_INLINE size_t WholeVectors(size_t column, size_t dim, const Body& body) {
  const hn::CappedTag<float, kMostLanes> d;
  const size_t end = dim / hn::Lanes(d) * hn::Lanes(d);
  for (; column < end; column += hn::Lanes(d)) body(d, column);
  return end;
}

// Calls body(d, column) over [0, dim), with the widest vectors that fit.
//
// So that the width cannot show in the result, bodies keep to operations that
// IEEE 754 defines exactly: no MulAdd, no approximation, no sum across lanes.
template <typename Body>
HWY_INLINE void ForColumns(size_t dim, const Body& body) {
  size_t column = WholeVectors<8>(0, dim, body);
  column = WholeVectors<4>(column, dim, body);
  WholeVectors<1>(column, dim, body);
}

}  // namespace sherwood::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
