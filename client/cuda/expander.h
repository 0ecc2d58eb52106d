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
  Expander(Backend& backend, const KeyIndex& index)
      : backend_(backend), index_(index) {}

  // Makes room for the rows, without touching a stream.
  [[nodiscard]] MaybeError ReserveHostRows();

  // Where to put the rows of index.host_keys(table).
  std::span<float> host_rows(uint32_t table) const {
    const Layout::Table& place = index_.layout().tables[table];
    return {host_rows_.data() + place.first_value,
            size_t{place.unique_count} * place.dim};
  }

  [[nodiscard]] MaybeError UploadRows(Stream stream);

  // Queues one launch for all features.
  [[nodiscard]] MaybeError Expand(Dtype dtype, std::span<const Matrix> outputs,
                                  Stream stream);

 private:
  void Plan(Dtype dtype, std::span<const Matrix> outputs);

  Backend& backend_;
  const KeyIndex& index_;
  PinnedBuffer<float> host_rows_;
  Buffer<float> rows_;
  JobList<PullJob> jobs_;
  Upload upload_;
};

}  // namespace sherwood::cuda
