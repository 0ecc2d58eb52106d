#include "storage/optimizer/initializer.h"

#include <algorithm>
#include <array>
#include <numbers>

#include "base/mix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "storage/optimizer/initializer.cc"
#include <hwy/foreach_target.h>  // Before any other Highway header.

#include "storage/optimizer/columns-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sherwood::HWY_NAMESPACE {
namespace {

// The finalizer of MurmurHash3.
template <typename D>
HWY_INLINE hn::Vec<D> Mix32(D d, hn::Vec<D> x) {
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(d, 0x85ebca6b));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(d, 0xc2b2ae35));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

// For each column, the middle of one of 2^23 equal parts of (0, 1).
template <typename D>
HWY_INLINE hn::Vec<D> Draw(D d, uint64_t row_hash, size_t column) {
  const hn::RebindToUnsigned<D> du;
  // Highway's Iota goes through the stack, and stalls.
  static constexpr uint32_t kLanes[] = {0, 1, 2, 3, 4, 5, 6, 7};
  auto bits =
      Mix32(du, hn::Add(hn::LoadU(du, kLanes),
                        hn::Set(du, static_cast<uint32_t>(row_hash + column))));
  bits = Mix32(
      du, hn::Xor(bits, hn::Set(du, static_cast<uint32_t>(row_hash >> 32))));
  const auto odd = hn::Or(hn::ShiftRight<8>(bits), hn::Set(du, 1));
  return hn::Mul(hn::ConvertTo(d, hn::BitCast(hn::RebindToSigned<D>(), odd)),
                 hn::Set(d, 0x1p-24F));
}

// Highest power first.
template <typename D, size_t kTerms>
HWY_INLINE hn::Vec<D> Polynomial(D d, hn::Vec<D> x,
                                 const float (&coefficients)[kTerms]) {
  auto sum = hn::Set(d, coefficients[0]);
  for (size_t i = 1; i < kTerms; ++i)
    sum = hn::Add(hn::Mul(sum, x), hn::Set(d, coefficients[i]));
  return sum;
}

// With x = 2^e * m and m near 1, ln x = e ln 2 + 2 atanh((m - 1) / (m + 1)).
template <typename D>
HWY_INLINE hn::Vec<D> Log(D d, hn::Vec<D> x) {
  const hn::RebindToSigned<D> di;
  const auto bits = hn::BitCast(di, x);
  const auto e = hn::ShiftRight<23>(
      hn::Sub(bits, hn::Set(di, 0x3f3504f3)));  // The bits of sqrt(1/2).
  const auto m = hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<23>(e)));
  const auto t = hn::Div(hn::Sub(m, hn::Set(d, 1)), hn::Add(m, hn::Set(d, 1)));
  const auto series =
      Polynomial(d, hn::Mul(t, t), {2.F / 9, 2.F / 7, 2.F / 5, 2.F / 3, 2.F});
  return hn::Add(
      hn::Mul(hn::ConvertTo(d, e), hn::Set(d, std::numbers::ln2_v<float>)),
      hn::Mul(t, series));
}

// The coefficients are from M. Giles, "Approximating the erfinv function".
template <typename D>
HWY_INLINE hn::Vec<D> InverseErf(D d, hn::Vec<D> x) {
  const auto one = hn::Set(d, 1);
  const auto w = hn::Abs(Log(d, hn::Mul(hn::Sub(one, x), hn::Add(one, x))));
  const auto centre =
      Polynomial(d, hn::Sub(w, hn::Set(d, 2.5F)),
                 {2.81022636e-08F, 3.43273939e-07F, -3.5233877e-06F,
                  -4.39150654e-06F, 0.00021858087F, -0.00125372503F,
                  -0.00417768164F, 0.246640727F, 1.50140941F});
  const auto tail =
      Polynomial(d, hn::Sub(hn::Sqrt(w), hn::Set(d, 3)),
                 {-0.000200214257F, 0.000100950558F, 0.00134934322F,
                  -0.00367342844F, 0.00573950773F, -0.0076224613F,
                  0.00943887047F, 1.00167406F, 2.83297682F});
  return hn::Mul(x, hn::IfThenElse(hn::Lt(w, hn::Set(d, 5)), centre, tail));
}

}  // namespace

void FillUniform(Uniform uniform, uint64_t row_hash, std::span<float> weights) {
  ForColumns(weights.size(), [&](auto d, size_t i) HWY_ATTR {
    const auto offset =
        hn::Mul(Draw(d, row_hash, i), hn::Set(d, uniform.high - uniform.low));
    hn::StoreU(hn::Add(hn::Set(d, uniform.low), offset), d, weights.data() + i);
  });
}

// Draws from the middle `mass` of the distribution.
void FillNormal(Normal normal, float mass, uint64_t row_hash,
                std::span<float> weights) {
  ForColumns(weights.size(), [&](auto d, size_t i) HWY_ATTR {
    const auto u = Draw(d, row_hash, i);
    const auto x =
        hn::Mul(hn::Sub(hn::Add(u, u), hn::Set(d, 1)), hn::Set(d, mass));
    const auto offset =
        hn::Mul(InverseErf(d, x),
                hn::Set(d, normal.stddev * std::numbers::sqrt2_v<float>));
    hn::StoreU(hn::Add(hn::Set(d, normal.mean), offset), d, weights.data() + i);
  });
}

}  // namespace sherwood::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sherwood {

HWY_EXPORT(FillUniform);
HWY_EXPORT(FillNormal);

void Initialize(const Initializer& initializer, uint64_t seed, Key key,
                std::span<float> weights) {
  constexpr float kMassWithinTwoStddev = 0.9544997F;
  const uint64_t row_hash =
      Mix64(Mix64(key) ^ Mix64(seed + 0x9e3779b97f4a7c15));
  if (const auto* uniform = std::get_if<Uniform>(&initializer)) {
    HWY_DYNAMIC_DISPATCH(FillUniform)(*uniform, row_hash, weights);
  } else if (const auto* normal = std::get_if<Normal>(&initializer)) {
    HWY_DYNAMIC_DISPATCH(FillNormal)(*normal, 1, row_hash, weights);
  } else if (const auto* cut = std::get_if<TruncatedNormal>(&initializer)) {
    HWY_DYNAMIC_DISPATCH(FillNormal)({cut->mean, cut->stddev},
                                     kMassWithinTwoStddev, row_hash, weights);
  } else {
    std::ranges::fill(weights, std::get<Constant>(initializer).value);
  }
}

}  // namespace sherwood
#endif
