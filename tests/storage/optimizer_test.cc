#include "storage/optimizer/optimizer.h"

#include <hwy/targets.h>

#include <cmath>
#include <cstring>

#include "core/settings.h"
#include "storage/optimizer/initializer.h"
#include "tests/support/status_matchers.h"
#include "tests/support/vectors.h"

namespace sherwood {
namespace {

const Optimizer kOptimizers[] = {
    Sgd{0.1F}, Adagrad{0.1F, 1e-6F, 0.5F}, RowwiseAdagrad{0.1F, 1e-6F, 0.25F},
    Adam{0.01F, 0.8F, 0.99F, 1e-7F, 0.1F}, Ftrl{0.1F, 0.5F, 0.3F, 0.2F}};
const Initializer kInitializers[] = {Uniform{-1, 3}, Constant{2}, Normal{1, 2},
                                     TruncatedNormal{1, 2}};

// The textbook formulas, in double precision.
struct Reference {
  explicit Reference(const Floats& weights)
      : w(weights.begin(), weights.end()), a(w.size()), b(w.size()) {}

  void Step(const Sgd& o, size_t i, double g, double) { w[i] -= o.lr * g; }
  void Step(const Adagrad& o, size_t i, double g, double) {
    a[i] += g * g;
    w[i] -= o.lr * g / (std::sqrt(o.initial_accumulator + a[i]) + o.eps);
  }
  void Step(const RowwiseAdagrad& o, size_t i, double g, double mean_square) {
    a[i] += mean_square;
    w[i] -= o.lr * g / (std::sqrt(o.initial_accumulator + a[i]) + o.eps);
  }
  void Step(const Adam& o, size_t i, double g, double) {
    w[i] *= 1 - double{o.lr} * o.weight_decay;
    a[i] = o.beta1 * a[i] + (1 - double{o.beta1}) * g;
    b[i] = o.beta2 * b[i] + (1 - double{o.beta2}) * g * g;
    w[i] -= o.lr * a[i] / (1 - std::pow(o.beta1, steps)) /
            (std::sqrt(b[i] / (1 - std::pow(o.beta2, steps))) + o.eps);
  }
  void Step(const Ftrl& o, size_t i, double g, double) {
    a[i] += g - (std::sqrt(b[i] + g * g) - std::sqrt(b[i])) / o.lr * w[i];
    b[i] += g * g;
    w[i] = std::abs(a[i]) <= o.l1
               ? 0
               : -(a[i] - std::copysign(o.l1, a[i])) /
                     ((o.beta + std::sqrt(b[i])) / o.lr + o.l2);
  }

  static double AddedDecay(const Adam&) { return 0; }
  static double AddedDecay(const Ftrl&) { return 0; }
  static double AddedDecay(const auto& o) { return o.weight_decay; }

  void Step(const Optimizer& optimizer, const Floats& pushed) {
    ++steps;
    const double decay =
        std::visit([](const auto& o) { return AddedDecay(o); }, optimizer);
    std::vector<double> gradient(pushed.begin(), pushed.end());
    for (size_t i = 0; i < w.size(); ++i) gradient[i] += decay * w[i];
    double mean_square = 0;
    for (const double g : gradient)
      mean_square += g * g / static_cast<double>(w.size());
    for (size_t i = 0; i < w.size(); ++i)
      std::visit([&](const auto& o) { Step(o, i, gradient[i], mean_square); },
                 optimizer);
  }

  std::vector<double> w, a, b;
  double steps = 0;
};

Floats NewRow(const Optimizer& optimizer, Floats weights) {
  const auto dim = static_cast<uint32_t>(weights.size());
  weights.resize(dim + StateWords(optimizer, dim));
  ResetState(optimizer, dim, weights.data() + dim);
  return weights;
}

size_t StepRow(const Optimizer& optimizer, Floats& row, const Floats& gradient,
               StepFrom from = StepFrom::kWeights) {
  const auto dim = static_cast<uint32_t>(gradient.size());
  const RowStep step = {
      &optimizer, row.data(), row.data() + dim, gradient.data(), 0, dim, from};
  return KernelFor(optimizer, Dtype::kFloat32, dim)({&step, 1});
}

// As a table steps a row that a push has made.
StepFrom FromAt(int step) {
  return step == 0 ? StepFrom::kState : StepFrom::kWeights;
}

Key Digest(const Floats& values) {
  return KeyOf({reinterpret_cast<const char*>(values.data()),
                values.size() * sizeof(float)});
}

TEST(Optimizer, FollowsItsFormulaInDoublePrecision) {
  std::mt19937_64 random(1);
  std::vector<Optimizer> optimizers = {Sgd{0.1F, 0.3F},
                                       Adagrad{0.1F, 1e-6F, 0.5F, 0.3F},
                                       RowwiseAdagrad{0.1F, 1e-6F, 0.5F, 0.3F}};
  std::ranges::copy(kOptimizers, std::back_inserter(optimizers));
  for (const Optimizer& optimizer : optimizers) {
    for (const uint32_t dim : {1, 3, 4, 8, 13, 16, 67, 4096}) {
      const Floats weights = RandomFloats(random, dim);
      Reference reference(weights);
      Floats row = NewRow(optimizer, weights);
      for (int step = 0; step < (dim > 100 ? 5 : 300); ++step) {
        const Floats gradient = RandomFloats(random, dim);
        reference.Step(optimizer, gradient);
        ASSERT_EQ(StepRow(optimizer, row, gradient, FromAt(step)), 0);
      }
      for (uint32_t i = 0; i < dim; ++i)
        ASSERT_NEAR(row[i], reference.w[i], 1e-5)
            << ToString(optimizer) << " dim " << dim;
    }
  }
}

TEST(Optimizer, AnOverflowLeavesTheWholeRowAsItWas) {
  for (Optimizer optimizer : kOptimizers) {
    std::visit([](auto& o) { o.lr = 10; }, optimizer);
    for (size_t column = 0; column < 13; ++column) {
      const Floats before = NewRow(optimizer, Floats(13, 1));
      Floats row = before;
      Floats gradient(13, 1);
      gradient[column] = 3e38F;
      EXPECT_EQ(StepRow(optimizer, row, gradient), 1);
      EXPECT_EQ(Digest(row), Digest(before)) << ToString(optimizer);
    }
  }
}

TEST(Optimizer, ARateOfZeroKeepsTheWeights) {
  for (Optimizer optimizer : kOptimizers) {
    std::visit([](auto& o) { o.lr = 0; }, optimizer);
    Floats row = NewRow(optimizer, {1, 2, 3});
    EXPECT_EQ(StepRow(optimizer, row, {1, 0, -1}), 0);
    EXPECT_EQ(Floats(row.begin(), row.begin() + 3), (Floats{1, 2, 3}))
        << ToString(optimizer);
  }
}

// Whatever the weights' source, a gradient of zero is no reason to move them.
TEST(Ftrl, GoesOnFromAssignedWeightsAndAcrossAChangeOfRate) {
  for (Ftrl ftrl :
       {Ftrl(), Ftrl{0.1F, 0, 0, 0}, Ftrl{0.1F, 0.5F, 0.3F, 0.2F}}) {
    const Floats assigned = {1, -2, 0, 0.003F};
    const auto expect_near = [](const Floats& row, const Floats& weights) {
      for (size_t i = 0; i < 4; ++i) EXPECT_NEAR(row[i], weights[i], 1e-6);
    };
    Floats row = NewRow(ftrl, assigned);
    StepRow(ftrl, row, Floats(4, 0));
    expect_near(row, assigned);

    StepRow(ftrl, row, {1, 1, 1, 1});
    const Floats trained = row;
    ftrl.lr /= 10;
    StepRow(ftrl, row, Floats(4, 0));
    expect_near(row, trained);
  }
}

// With no l1 or l2, FTRL is Adagrad with beta for its epsilon.
TEST(Ftrl, FollowsAdagradFromAssignedWeightsUnderASchedule) {
  std::mt19937_64 random(1);
  const Floats weights = RandomFloats(random, 13);
  Reference reference(weights);
  Floats row = NewRow(Ftrl(), weights);
  for (int step = 1; step <= 100; ++step) {
    const float lr = 1.0F / static_cast<float>(step);
    const Floats gradient = RandomFloats(random, 13);
    reference.Step(Adagrad{lr, 0.5F, 0}, gradient);
    StepRow(Ftrl{.lr = lr, .beta = 0.5F}, row, gradient);
  }
  for (size_t i = 0; i < 13; ++i) EXPECT_NEAR(row[i], reference.w[i], 1e-4);
}

Floats Draws(const Initializer& initializer) {
  Floats values(size_t{2000} * 50);
  for (Key key = 0; key < 2000; ++key)
    Initialize(initializer, 5, key, std::span(values).subspan(key * 50, 50));
  return values;
}

TEST(Initializer, UniformIsUniformAndUncorrelated) {
  Floats values = Draws(Uniform{-1, 1});
  for (const size_t lag : {1, 50}) {  // The next column, and the next key.
    EXPECT_NEAR(
        std::inner_product(&values[lag], &values.back(), values.data(), 0.0) /
            100'000,
        0, 0.005);
  }
  std::ranges::sort(values);
  for (size_t i = 0; i < values.size(); ++i)
    ASSERT_NEAR((values[i] + 1) / 2, static_cast<double>(i) / 100'000, 0.006);
}

// Each normal draw is the quantile of the uniform draw for the same place.
TEST(Initializer, NormalsInvertTheirDistribution) {
  const Floats uniform = Draws(Uniform{0, 1});
  const Floats normal = Draws(Normal{1, 2});
  const Floats truncated = Draws(TruncatedNormal{1, 2});
  const auto below = [](double x) {
    return std::erfc(-(x - 1) / 2 / std::sqrt(2)) / 2;
  };
  for (size_t i = 0; i < uniform.size(); ++i) {
    ASSERT_NEAR(below(normal[i]), uniform[i],
                1e-5 * std::min(uniform[i], 1 - uniform[i]) + 1e-8);
    ASSERT_NEAR((below(truncated[i]) - below(-3)) / (below(5) - below(-3)),
                uniform[i], 1e-6);
    ASSERT_LE(std::abs(truncated[i] - 1), 4);
  }
}

Key DigestOfAllArithmetic() {
  std::mt19937_64 random(1);
  Floats all;
  for (const uint32_t dim : {1, 7, 16, 45}) {
    for (const Initializer& initializer : kInitializers) {
      for (const Optimizer& optimizer : kOptimizers) {
        Floats weights(dim);
        Initialize(initializer, 9, random(), weights);
        Floats row = NewRow(optimizer, weights);
        for (int step = 0; step < 20; ++step)
          StepRow(optimizer, row, RandomFloats(random, dim), FromAt(step));
        all.insert(all.end(), weights.begin(), weights.end());
        all.insert(all.end(), row.begin(), row.end());
      }
    }
  }
  return Digest(all);
}

// Users' models depend on these bits, so the digest never changes.
TEST(Arithmetic, HasTheSameBitsWithEveryInstructionSet) {
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_EQ(DigestOfAllArithmetic(), 4616928205643787724U)
        << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace sherwood
