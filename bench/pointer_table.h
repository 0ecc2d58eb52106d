#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "bench/store.h"

namespace sherwood::bench {

// The pointer baseline: the layout that parameter servers start out with.
class PointerTable final : public Store {
 public:
  explicit PointerTable(uint32_t dim) : dim_(dim) {}

  void Push(std::span<const Key> keys,
            std::span<const float> gradients) override {
    for (size_t i = 0; i < keys.size(); ++i) {
      std::shared_ptr<Record>& record = records_[keys[i]];
      if (record == nullptr) {
        record = std::make_shared<Record>();
        record->values.resize(dim_ + 1);
        DrawWeights(keys[i], std::span(record->values).first(dim_));
      }
      ++record->counters[0];
      for (uint32_t j = 0; j < dim_; ++j)
        record->values[j] -= kLearningRate * gradients[i * dim_ + j];
    }
  }

  void Pull(std::span<const Key> keys, std::span<float> rows) override {
    for (size_t i = 0; i < keys.size(); ++i) {
      const auto found = records_.find(keys[i]);
      if (found == records_.end()) {
        std::fill_n(&rows[i * dim_], dim_, 0);
      } else {
        std::copy_n(found->second->values.data(), dim_, &rows[i * dim_]);
      }
    }
  }

 private:
  struct Record {
    std::vector<float> values;
    uint64_t counters[3] = {};
  };
  static_assert(sizeof(Record) == 48);

  const uint32_t dim_;
  std::unordered_map<Key, std::shared_ptr<Record>> records_;
};

}  // namespace sherwood::bench
