#include "storage/optimizer/optimizer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/mix.h"
#include "core/half.h"
#include "core/limits.h"
#include "storage/optimizer/power.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "storage/optimizer/optimizer.cc"
#include <hwy/foreach_target.h>  // Before any other Highway header.

#include "storage/optimizer/columns-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sherwood::HWY_NAMESPACE {
namespace {

// One row's step: it reads the row and `gradient`, and writes `next`, which
// replaces the row only if all of it is finite. Part 0 of a row is its weights,
// and further parts are state.
struct Step {
  template <typename D>
  HWY_INLINE hn::Vec<D> Gradient(D d, size_t column) const {
    return hn::LoadU(d, gradient + column);
  }
  template <typename D>
  HWY_INLINE hn::Vec<D> Get(D d, size_t part, size_t column) const {
    return hn::LoadU(d,
                     (part == 0 ? weights : state + (part - 1) * dim) + column);
  }
  template <typename D>
  HWY_INLINE void Put(D d, size_t part, size_t column, hn::Vec<D> value) {
    finite &= hn::AllTrue(d, hn::IsFinite(value));
    hn::StoreU(value, d, next + part * dim + column);
  }

  size_t dim;
  const float* gradient;
  float* next;
  StepFrom from;
  float* weights;
  float* state;
  bool finite = true;
};

HWY_INLINE void Take(const Sgd& o, Step& s) {
  ForColumns(s.dim, [&](auto d, size_t i) HWY_ATTR {
    s.Put(d, 0, i,
          hn::Sub(s.Get(d, 0, i), hn::Mul(hn::Set(d, o.lr), s.Gradient(d, i))));
  });
}

HWY_INLINE void Take(const Adagrad& o, Step& s) {
  ForColumns(s.dim, [&](auto d, size_t i) HWY_ATTR {
    const auto g = s.Gradient(d, i);
    const auto sum = hn::Add(s.Get(d, 1, i), hn::Mul(g, g));
    const auto direction =
        hn::Div(g, hn::Add(hn::Sqrt(sum), hn::Set(d, o.eps)));
    s.Put(d, 0, i,
          hn::Sub(s.Get(d, 0, i), hn::Mul(hn::Set(d, o.lr), direction)));
    s.Put(d, 1, i, sum);
  });
}

HWY_INLINE void Take(const RowwiseAdagrad& o, Step& s) {
  // Always eight sums, whatever the vector width.
  std::array<float, 8> sums = {};
  size_t i = 0;
  for (; i + sums.size() <= s.dim; i += sums.size()) {
    for (size_t j = 0; j < sums.size(); ++j)
      sums[j] += s.gradient[i + j] * s.gradient[i + j];
  }
  float squares = ((sums[0] + sums[4]) + (sums[2] + sums[6])) +
                  ((sums[1] + sums[5]) + (sums[3] + sums[7]));
  for (; i < s.dim; ++i) squares += s.gradient[i] * s.gradient[i];
  const float sum = s.state[0] + squares / static_cast<float>(s.dim);
  s.next[s.dim] = sum;
  s.finite &= std::isfinite(sum);
  Take(Sgd{o.lr / (std::sqrt(sum) + o.eps)}, s);
}

HWY_INLINE void Take(const Adam& o, Step& s) {
  uint32_t steps;
  std::memcpy(&steps, s.state + 2 * s.dim, sizeof(steps));
  if (steps < UINT32_MAX) ++steps;
  std::memcpy(s.next + 3 * s.dim, &steps, sizeof(steps));
  const auto rate = static_cast<float>(o.lr / (1 - Power(o.beta1, steps)));
  const auto correction =
      static_cast<float>(1 / std::sqrt(1 - Power(o.beta2, steps)));
  ForColumns(s.dim, [&](auto d, size_t i) HWY_ATTR {
    const auto g = s.Gradient(d, i);
    const auto m = hn::Add(hn::Mul(hn::Set(d, o.beta1), s.Get(d, 1, i)),
                           hn::Mul(hn::Set(d, 1 - o.beta1), g));
    const auto v = hn::Add(hn::Mul(hn::Set(d, o.beta2), s.Get(d, 2, i)),
                           hn::Mul(hn::Mul(hn::Set(d, 1 - o.beta2), g), g));
    const auto direction =
        hn::Div(m, hn::Add(hn::Mul(hn::Sqrt(v), hn::Set(d, correction)),
                           hn::Set(d, o.eps)));
    const auto decayed =
        hn::Mul(s.Get(d, 0, i), hn::Set(d, 1 - o.lr * o.weight_decay));
    s.Put(d, 0, i, hn::Sub(decayed, hn::Mul(hn::Set(d, rate), direction)));
    s.Put(d, 1, i, m);
    s.Put(d, 2, i, v);
  });
}

// FTRL's weight is its z, shrunk by l1, over this.
template <typename D>
HWY_INLINE hn::Vec<D> ScaleOf(const Ftrl& o, D d, hn::Vec<D> root) {
  return hn::Add(hn::Div(hn::Add(hn::Set(d, o.beta), root), hn::Set(d, o.lr)),
                 hn::Set(d, o.l2));
}

template <typename D>
HWY_INLINE hn::Vec<D> WeightOf(const Ftrl& o, D d, hn::Vec<D> z,
                               hn::Vec<D> scale) {
  const auto l1 = hn::Set(d, o.l1);
  return hn::IfThenElseZero(
      hn::Gt(hn::Abs(z), l1),
      hn::Div(hn::Sub(hn::CopySignToAbs(l1, z), z), scale));
}

// Replaces a z that does not give the weight `w` by one that does. A z within
// l1 stays, so that raising l1 still prunes.
template <typename D>
HWY_INLINE hn::Vec<D> FittedTo(const Ftrl& o, D d, hn::Vec<D> z, hn::Vec<D> w,
                               hn::Vec<D> scale) {
  const auto zero = hn::Zero(d);
  const auto l1 = hn::Set(d, o.l1);
  const auto may_move = hn::AndNot(
      hn::Eq(w, zero), hn::Or(hn::Eq(z, zero), hn::Gt(hn::Abs(z), l1)));
  return hn::IfThenElse(
      hn::AndNot(hn::Eq(WeightOf(o, d, z, scale), w), may_move),
      hn::Neg(hn::Add(hn::Mul(w, scale), hn::CopySignToAbs(l1, w))), z);
}

HWY_INLINE void Take(const Ftrl& o, Step& s) {
  ForColumns(s.dim, [&](auto d, size_t i) HWY_ATTR {
    const auto g = s.Gradient(d, i);
    auto w = s.Get(d, 0, i);
    auto z = s.Get(d, 1, i);
    const auto old_n = s.Get(d, 2, i);
    const auto n = hn::Add(old_n, hn::Mul(g, g));
    // The formula divides by the rate. At zero, only n moves.
    if (o.lr > 0) {
      const bool from_weights = s.from == StepFrom::kWeights;
      const auto old_root = hn::Sqrt(old_n);
      if (from_weights) z = FittedTo(o, d, z, w, ScaleOf(o, d, old_root));
      const auto root = hn::Sqrt(n);
      const auto sigma = hn::Div(hn::Sub(root, old_root), hn::Set(d, o.lr));
      z = hn::Add(z, hn::Sub(g, hn::Mul(sigma, w)));
      const auto scale = ScaleOf(o, d, root);
      const auto stepped = WeightOf(o, d, z, scale);
      // With no beta, l2 or gradient yet, no z can give a weight.
      w = from_weights ? hn::IfThenElse(hn::Eq(scale, hn::Zero(d)), w, stepped)
                       : stepped;
    }
    s.Put(d, 0, i, w);
    s.Put(d, 1, i, z);
    s.Put(d, 2, i, n);
  });
}

// Weight decay is part of the gradient for SGD and the Adagrads, as it is in
// PyTorch. `decayed` is room for that gradient.
template <typename Settings>
HWY_INLINE void DecayAndTake(const Settings& o, Step& s, float* decayed) {
  if constexpr (!std::is_same_v<Settings, Adam> &&
                !std::is_same_v<Settings, Ftrl>) {
    if (o.weight_decay != 0) {
      ForColumns(s.dim, [&](auto d, size_t i) HWY_ATTR {
        const auto decay = hn::Mul(hn::Set(d, o.weight_decay), s.Get(d, 0, i));
        hn::StoreU(hn::Add(s.Gradient(d, i), decay), d, decayed + i);
      });
      s.gradient = decayed;
    }
  }
  Take(o, s);
}

HWY_INLINE void CopyWords(const float* from, size_t count, float* to) {
  ForColumns(count, [&](auto d, size_t word) HWY_ATTR {
    hn::StoreU(hn::LoadU(d, from + word), d, to + word);
  });
}

// `kDim` is 0 for any dim.
template <typename Settings, size_t kDim>
HWY_INLINE bool StepFloats(const RowStep& row) {
  const Settings settings = *std::get_if<Settings>(row.optimizer);
  const size_t dim = kDim > 0 ? kDim : row.dim;
  HWY_ALIGN float next[3 * (kDim > 0 ? kDim : kMaxDim) + 1];
  HWY_ALIGN float decayed[kDim > 0 ? kDim : kMaxDim];
  Step step = {dim, row.gradient, next, row.from, row.weights, row.state};
  DecayAndTake(settings, step, decayed);
  if (!step.finite) return false;
  CopyWords(next, dim, step.weights);
  CopyWords(next + dim, StateWordsOf<Settings>(dim), step.state);
  return true;
}

// The compiler vectorizes the loops over halves, for this target.
template <typename Settings, typename Half>
bool StepHalves(const RowStep& row) {
  const Settings settings = *std::get_if<Settings>(row.optimizer);
  const size_t dim = row.dim;
  auto* stored = reinterpret_cast<uint16_t*>(row.weights);
  auto noise = static_cast<uint32_t>(Mix64(row.noise));
  HWY_ALIGN float next[3 * kMaxDim + 1];
  Step step = {dim, row.gradient, next, row.from, next, row.state};
  // Each column is read before it is written.
  for (size_t i = 0; i < dim; ++i) step.next[i] = Half::Widen(stored[i]);
  HWY_ALIGN float decayed[kMaxDim];
  DecayAndTake(settings, step, decayed);

  HWY_ALIGN uint16_t rounded[kMaxDim];
  uint32_t infinite = 0;
  for (size_t i = 0; i < dim; ++i, noise += 0x9e3779b9) {
    const uint32_t mixed = (noise ^ noise >> 16) * 0x7feb352d;
    rounded[i] =
        RoundByChance<Half>(step.next[i], (mixed ^ mixed >> 15) * 0x846ca68b);
    infinite |= IsInfinite<Half>(rounded[i]) ? 1 : 0;
  }
  if (!step.finite || infinite != 0) return false;
  std::copy_n(rounded, dim, stored);
  CopyWords(next + dim, StateWordsOf<Settings>(dim), step.state);
  return true;
}

template <bool (*kStep)(const RowStep&)>
uint64_t StepEach(std::span<const RowStep> steps) {
  uint64_t overflowed = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!kStep(steps[i])) overflowed |= uint64_t{1} << i;
  }
  return overflowed;
}

}  // namespace

StepKernel ChooseKernel(const Optimizer& optimizer, Dtype dtype, uint32_t dim) {
  const auto choose = [=]<typename Settings>(const Settings&) -> StepKernel {
    if (dtype == Dtype::kFloat16)
      return StepEach<StepHalves<Settings, Float16>>;
    if (dtype == Dtype::kBfloat16)
      return StepEach<StepHalves<Settings, Bfloat16>>;
    // A row of these dims stays in registers.
    if (dim == 8) return StepEach<StepFloats<Settings, 8>>;
    return dim == 16 ? StepEach<StepFloats<Settings, 16>>
                     : StepEach<StepFloats<Settings, 0>>;
  };
  return std::visit(choose, optimizer);
}

}  // namespace sherwood::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sherwood {

HWY_EXPORT(ChooseKernel);

size_t StateWords(const Optimizer& optimizer, uint32_t dim) {
  return std::visit(
      [=]<typename Settings>(const Settings&) {
        return StateWordsOf<Settings>(dim);
      },
      optimizer);
}

void ResetState(const Optimizer& optimizer, uint32_t dim, float* state) {
  float value = 0;
  if (const auto* o = std::get_if<Adagrad>(&optimizer))
    value = o->initial_accumulator;
  if (const auto* o = std::get_if<RowwiseAdagrad>(&optimizer))
    value = o->initial_accumulator;
  std::fill_n(state, StateWords(optimizer, dim), value);
}

StepKernel KernelFor(const Optimizer& optimizer, Dtype dtype, uint32_t dim) {
  return HWY_DYNAMIC_DISPATCH(ChooseKernel)(optimizer, dtype, dim);
}

}  // namespace sherwood
#endif
