#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "storage/cold/cold_index.h"

namespace sherwood {

// Parts of one table's indexes of cold rows, as a snapshot has them. Each *run*
// is a word with the top bit set and a slot's number, and then some of that
// slot's entries, in order.
class ColdRuns {
 public:
  // Calls visit(slot, entries) for each run. Returns false if `visit` does, or
  // if the words are malformed.
  template <typename Visit>
  static bool ForEach(std::span<const uint64_t> words, Visit visit) {
    while (!words.empty()) {
      const auto end =
          std::find_if(words.begin() + 1, words.end(),
                       [](uint64_t word) { return word >= kStart; });
      if (words[0] < kStart ||
          !visit(words[0] - kStart, ColdIndex::Entries(words.begin() + 1, end)))
        return false;
      words = {end, words.end()};
    }
    return true;
  }

  void Add(uint32_t slot, ColdIndex::Entries entries) {
    if (entries.empty()) return;
    words_.push_back(kStart + slot);
    words_.insert(words_.end(), entries.begin(), entries.end());
  }

  std::span<const uint64_t> words() const { return words_; }

 private:
  static constexpr uint64_t kStart = uint64_t{1} << 63;

  std::vector<uint64_t> words_;
};

}  // namespace sherwood
