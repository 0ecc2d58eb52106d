#pragma once

#include <cstdint>
#include <span>

#include "client/cuda/backend.h"
#include "client/cuda/buffer.h"
#include "client/cuda/key_index.h"
#include "client/cuda/plan.h"

namespace sherwood::cuda {

// The device half of a pull: from unique rows on the host to the caller's
// output. Call the methods in order, once the index is complete.
class Expander {
 public:
  // Rows keep the type `row_dtype` until the kernel reads them.
  Expander(Backend& backend, const KeyIndex& index,
           Dtype row_dtype = Dtype::kFloat32)
      : backend_(backend), index_(index), row_dtype_(row_dtype) {}

  // Makes room for the rows, without touching a stream.
  [[nodiscard]] MaybeError ReserveHostRows();

  // Returns where to put the rows of index.host_keys(table).
  template <typename Row = float>
  std::span<Row> host_rows(uint32_t table) const {
    const Layout::Table& place = index_.layout().tables[table];
    return {reinterpret_cast<Row*>(host_rows_.data() +
                                   place.first_value * BytesOf(row_dtype_)),
            size_t{place.unique_count} * place.dim * BytesOf(row_dtype_) /
                sizeof(Row)};
  }

  [[nodiscard]] MaybeError UploadRows(Stream stream);

  // Queues one launch for all features.
  [[nodiscard]] MaybeError Expand(Dtype dtype, std::span<const Matrix> outputs,
                                  Stream stream);

 private:
  size_t row_bytes() const {
    return index_.layout().value_count * BytesOf(row_dtype_);
  }
  void Plan(Dtype dtype, std::span<const Matrix> outputs);

  Backend& backend_;
  const KeyIndex& index_;
  const Dtype row_dtype_;
  PinnedBuffer<std::byte> host_rows_;
  Buffer<std::byte> rows_;
  JobList<PullJob> jobs_;
  Upload upload_;
};

}  // namespace sherwood::cuda
