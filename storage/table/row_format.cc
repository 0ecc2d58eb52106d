#include "storage/table/row_format.h"

#include <array>
#include <cstring>

#include "core/limits.h"
#include "storage/optimizer/initializer.h"
#include "storage/optimizer/optimizer.h"

namespace sherwood {

RowFormat::RowFormat(const TableConfig& config)
    : dim_(config.dim),
      dtype_(config.dtype),
      state_offset_(sizeof(RowMetadata) +
                    sizeof(float) * WeightWords(dtype_, dim_)),
      bytes_(state_offset_ +
             sizeof(float) * StateWords(config.optimizer, dim_)),
      initializer_(config.initializer),
      seed_(config.seed.value_or(0)) {}

void RowFormat::GetInitialWeights(Key key, float* weights) const {
  Initialize(initializer_, seed_, key, {weights, dim_});
  if (dtype_ == Dtype::kFloat32) return;
  std::array<uint16_t, kMaxDim> halves;
  Narrow(dtype_, {weights, dim_}, halves.data());
  Widen(dtype_, halves.data(), {weights, dim_});
}

void RowFormat::Reset(Row row, const float* weights,
                      const Optimizer& optimizer) const {
  std::memset(row.head + state_offset_ - 2, 0, 2);  // It may be padding.
  Narrow(dtype_, {weights, dim_}, row.weights());
  ResetState(optimizer, dim_, row.state);
}

void RowFormat::ResetToInitial(Row row, Key key,
                               const Optimizer& optimizer) const {
  if (dtype_ == Dtype::kFloat32) {
    Initialize(initializer_, seed_, key, {row.weights(), dim_});
    return ResetState(optimizer, dim_, row.state);
  }
  std::array<float, kMaxDim> weights;
  Initialize(initializer_, seed_, key, {weights.data(), dim_});
  Reset(row, weights.data(), optimizer);
}

}  // namespace sherwood
