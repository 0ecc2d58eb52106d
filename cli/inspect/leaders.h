#pragma once

#include <algorithm>
#include <vector>

namespace sherwood::inspect {

// Keeps the first few of many items, in the order of their operator<.
template <typename Item>
class Leaders {
 public:
  explicit Leaders(size_t most) : most_(most) {}

  bool Wants(const Item& item) const {
    return heap_.size() < most_ || (most_ > 0 && item < heap_.front());
  }
  void Add(Item item) {
    if (!Wants(item)) return;
    if (heap_.size() == most_) {
      std::pop_heap(heap_.begin(), heap_.end());
      heap_.pop_back();
    }
    heap_.push_back(std::move(item));
    std::push_heap(heap_.begin(), heap_.end());
  }

  std::vector<Item> Take() {
    std::sort_heap(heap_.begin(), heap_.end());
    return std::move(heap_);
  }

 private:
  const size_t most_;
  std::vector<Item> heap_;
};

}  // namespace sherwood::inspect
