#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sherwood/key.h"

namespace sherwood::bench {

// The textbook cache: a list in order of use, and a map into it.
class ExactLru {
 public:
  explicit ExactLru(size_t capacity) : capacity_(capacity), nodes_(1) {
    places_.reserve(capacity);
  }

  // Of the distinct keys of batches.
  struct Counts {
    uint64_t keys = 0;
    uint64_t misses = 0;
  };

  // Like a table, it evicts only once it has the whole batch.
  void Use(std::span<const Key> batch, Counts& counts) {
    ++batch_;
    for (const Key key : batch) {
      const auto [entry, is_new] = places_.try_emplace(key);
      if (is_new) {
        entry->second = NewNode(key);
        ++counts.misses;
      } else {
        Unlink(entry->second);
      }
      Node& node = nodes_[entry->second];
      if (std::exchange(node.batch, batch_) != batch_) ++counts.keys;
      node.older = nodes_[0].older;
      node.newer = 0;
      nodes_[node.older].newer = nodes_[0].older = entry->second;
    }
    while (places_.size() > capacity_) {
      const uint32_t oldest = nodes_[0].newer;
      Unlink(oldest);
      places_.erase(nodes_[oldest].key);
      free_.push_back(oldest);
    }
  }

 private:
  // The list is a ring through node 0.
  struct Node {
    Key key = 0;
    uint32_t older = 0;
    uint32_t newer = 0;
    uint64_t batch = 0;
  };

  uint32_t NewNode(Key key) {
    if (free_.empty()) {
      free_.push_back(static_cast<uint32_t>(nodes_.size()));
      nodes_.emplace_back();
    }
    const uint32_t place = free_.back();
    free_.pop_back();
    nodes_[place] = {key};
    return place;
  }

  void Unlink(uint32_t place) {
    const Node& node = nodes_[place];
    nodes_[node.older].newer = node.newer;
    nodes_[node.newer].older = node.older;
  }

  const size_t capacity_;
  absl::flat_hash_map<Key, uint32_t> places_;
  std::vector<Node> nodes_;
  std::vector<uint32_t> free_;
  uint64_t batch_ = 0;
};

}  // namespace sherwood::bench
