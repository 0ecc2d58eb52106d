#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace sherwood::inspect {

// How many rows of this width SingularValues can take in about a second.
size_t MostRowsForSingularValues(size_t columns);

// Returns the singular values of a finite, row-major matrix, largest first.
// They come from the eigenvalues of its Gram matrix, so each is right to about
// 1e-7 of the largest.
std::vector<double> SingularValues(std::span<const float> matrix,
                                   size_t columns);

}  // namespace sherwood::inspect
