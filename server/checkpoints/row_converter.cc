#include "server/checkpoints/row_converter.h"

#include <cstring>

#include "base/status.h"
#include "batch/finite.h"
#include "storage/optimizer/optimizer.h"

namespace sherwood {
namespace {

// Adam counts steps for a whole row, so a new column cannot start afresh alone.
bool KeepsState(const TableConfig& from, const TableConfig& to) {
  return from.optimizer.index() == to.optimizer.index() &&
         !(std::holds_alternative<Adam>(to.optimizer) && to.dim > from.dim);
}

}  // namespace

RowConverter::RowConverter(const TableConfig& from, const TableConfig& to)
    : from_(from),
      to_(to),
      from_format_(from),
      to_format_(to),
      keeps_state_(KeepsState(from, to)),
      weights_(std::max(from.dim, to.dim)) {}

absl::StatusOr<Bytes> RowConverter::Convert(const RowBatch& rows) {
  if (keeps_state_ && from_.dim == to_.dim && from_.dtype == to_.dtype)
    return Bytes(rows.rows);
  converted_.resize(rows.keys.size() * to_format_.bytes());
  for (size_t i = 0; i < rows.keys.size(); ++i) {
    const std::byte* from = &rows.rows[i * from_format_.bytes()];
    std::byte* head = &converted_[i * to_format_.bytes()];
    const Row row = {
        head, reinterpret_cast<float*>(head + to_format_.state_offset())};
    if (to_.dim > from_.dim)
      to_format_.GetInitialWeights(rows.keys[i], weights_.data());
    from_format_.GetWeights(from, weights_.data());
    RETURN_IF_ERROR(CheckFinite({from_.name, to_.dtype}, rows.keys[i],
                                std::span(weights_).first(to_.dim)));
    std::memcpy(head, from, sizeof(RowMetadata));
    to_format_.Reset(row, weights_.data(), to_.optimizer);
    if (keeps_state_) KeepState(from + from_format_.state_offset(), row.state);
  }
  return Bytes(converted_);
}

// State is some arrays with a word for each column, and then words for the row.
void RowConverter::KeepState(const std::byte* from, float* to) const {
  const size_t row_words = StateWords(to_.optimizer, 0);
  for (size_t arrays = StateWords(to_.optimizer, 1) - row_words; arrays > 0;
       --arrays) {
    std::memcpy(to, from, std::min(from_.dim, to_.dim) * sizeof(float));
    from += from_.dim * sizeof(float);
    to += to_.dim;
  }
  std::memcpy(to, from, row_words * sizeof(float));
}

}  // namespace sherwood
