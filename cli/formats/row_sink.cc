#include "cli/formats/row_sink.h"

#include <cmath>

#include "core/limits.h"
#include "core/status.h"

namespace sherwood::formats {

absl::Status RowSink::SettleDim(uint64_t dim, const char* origin) {
  if (dim_ == 0) {
    if (dim < 1 || dim > kMaxDim)
      return Invalid("a row must have 1 to ", kMaxDim, " values, not ", dim);
    dim_ = dim;
    dim_origin_ = origin;
  }
  if (dim == dim_) return absl::OkStatus();
  return Invalid("the width is ", dim, ", but ", dim_origin_, " makes it ",
                 dim_);
}

absl::Status RowSink::Add(absl::string_view key, std::span<const float> row) {
  RETURN_IF_ERROR(SettleDim(row.size(), "the first row"));
  for (size_t i = 0; i < row.size(); ++i) {
    if (std::isfinite(row[i])) continue;
    return Invalid("value ", i + 1, " is ",
                   std::isnan(row[i]) ? "NaN" : "infinite as a 32-bit float");
  }
  ++rows_;
  return visit_(key, row);
}

}  // namespace sherwood::formats
