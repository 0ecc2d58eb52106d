#include "cli/inspect/singular_values.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

namespace sherwood::inspect {
namespace {

using Vector = std::vector<double>;
using Matrix = std::vector<Vector>;

double Dot(const Vector& a, const Vector& b) {
  return std::transform_reduce(b.begin(), b.end(), a.begin(), 0.0);
}

// Returns the Gram matrix of the rows or of the columns, whichever are fewer.
Matrix GramOf(std::span<const float> matrix, size_t columns) {
  const size_t rows = matrix.size() / columns;
  const size_t size = std::min(rows, columns);
  Matrix vectors(size);
  for (size_t i = 0; i < matrix.size(); ++i)
    vectors[rows < columns ? i / columns : i % columns].push_back(matrix[i]);
  Matrix gram(size, Vector(size));
  for (size_t i = 0; i < size; ++i) {
    for (size_t j = 0; j <= i; ++j)
      gram[i][j] = gram[j][i] = Dot(vectors[i], vectors[j]);
  }
  return gram;
}

// A row of a symmetric tridiagonal matrix.
struct Band {
  double diagonal;
  double next_squared;  // Of the element that joins it to the next row.
};

// Householder's reduction of a symmetric matrix, which keeps its eigenvalues.
std::vector<Band> Tridiagonal(Matrix a) {
  std::vector<Band> bands;
  while (!a.empty()) {
    Vector v = std::move(a.back());
    a.pop_back();
    const double diagonal = v.back();
    v.pop_back();
    const double squares = Dot(v, v);
    bands.push_back({diagonal, squares});
    for (Vector& row : a) row.pop_back();
    if (squares < DBL_EPSILON * DBL_EPSILON * DBL_EPSILON) continue;

    // Reflecting in v is a - v w' - w v'.
    v.back() += std::copysign(std::sqrt(squares), v.back());
    const double beta = 2 / Dot(v, v);
    Vector w(v.size());
    for (size_t i = 0; i < w.size(); ++i) w[i] = beta * Dot(a[i], v);
    const double along = beta / 2 * Dot(w, v);
    for (size_t i = 0; i < w.size(); ++i) w[i] -= along * v[i];
    for (size_t i = 0; i < w.size(); ++i) {
      for (size_t j = 0; j < w.size(); ++j)
        a[i][j] -= v[i] * w[j] + w[i] * v[j];
    }
  }
  return bands;
}

// By Sylvester's law, there are as many such eigenvalues as negative pivots.
size_t EigenvaluesBelow(const std::vector<Band>& bands, double limit) {
  size_t count = 0;
  double carried = 0;
  for (const auto& [diagonal, next_squared] : bands) {
    double pivot = diagonal - limit - carried;
    if (std::abs(pivot) < DBL_MIN) pivot = -DBL_MIN;
    count += pivot < 0 ? 1 : 0;
    carried = next_squared / pivot;
  }
  return count;
}

}  // namespace

size_t MostRowsForSingularValues(size_t columns) {
  // The Gram matrix takes rows * columns * min(rows, columns) steps.
  const size_t steps = (size_t{1} << 30) / columns;
  const auto if_wide = static_cast<size_t>(std::sqrt(steps));
  return std::min<size_t>(std::max(steps / columns, if_wide), 50'000);
}

std::vector<double> SingularValues(std::span<const float> matrix,
                                   size_t columns) {
  Matrix gram = GramOf(matrix, columns);
  Vector values(gram.size());
  double trace = 0;
  for (size_t i = 0; i < gram.size(); ++i) trace += gram[i][i];
  if (trace == 0) return values;
  // That puts every eigenvalue between 0 and 1, to be found by bisection.
  for (Vector& row : gram) {
    for (double& element : row) element /= trace;
  }
  const std::vector<Band> bands = Tridiagonal(std::move(gram));
  for (size_t i = 0; i < values.size(); ++i) {
    double low = 0;
    for (int bit = 1; bit <= 50; ++bit) {
      const double higher = low + std::ldexp(1, -bit);
      if (EigenvaluesBelow(bands, higher) < values.size() - i) low = higher;
    }
    values[i] = std::sqrt(low * trace);
  }
  return values;
}

}  // namespace sherwood::inspect
