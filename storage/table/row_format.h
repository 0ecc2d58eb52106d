#pragma once

#include <cstddef>
#include <span>

#include "core/copy_row.h"
#include "core/half.h"
#include "sherwood/key.h"
#include "sherwood/table_config.h"
#include "storage/table/row.h"

namespace sherwood {

// What a table's rows are made of, in memory and in files.
class RowFormat {
 public:
  explicit RowFormat(const TableConfig& config);

  uint32_t dim() const { return dim_; }
  Dtype dtype() const { return dtype_; }
  uint64_t seed() const { return seed_; }

  // Where the optimizer's state starts, and where the row ends.
  size_t state_offset() const { return state_offset_; }
  size_t bytes(KeyState key_state = kRows) const {
    return key_state == kRows ? bytes_ : sizeof(RowMetadata);
  }

  size_t state_words() const {
    return (bytes_ - state_offset_) / sizeof(float);
  }

  // `head` starts with the row's metadata, in memory or in a file.
  void GetWeights(const std::byte* head, float* weights) const {
    const std::byte* stored = head + sizeof(RowMetadata);
    if (dtype_ != Dtype::kFloat32)
      return Widen(dtype_, stored, {weights, dim_});
    CopyRow(stored, dim_, weights);
  }

  // The weights that a key's row starts with, as they would be stored.
  void GetInitialWeights(Key key, float* weights) const;

  // Both resets set the whole row except its metadata.
  void Reset(Row row, const float* weights, const Optimizer& optimizer) const;
  void ResetToInitial(Row row, Key key, const Optimizer& optimizer) const;

 private:
  uint32_t dim_;
  Dtype dtype_;
  size_t state_offset_;
  size_t bytes_;
  Initializer initializer_;
  uint64_t seed_;
};

}  // namespace sherwood
