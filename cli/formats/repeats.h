#pragma once

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <vector>

#include "base/mix.h"
#include "base/status.h"

namespace sherwood::formats {

// Counts, exactly, the keys that have come before. They are dealt into piles,
// which move to temporary files as they grow and are sorted one at a time.
class RepeatCounter {
 public:
  absl::Status Add(uint64_t key) {
    auto& [keys, file, filed] = piles_[Mix64(key) % piles_.size()];
    keys.push_back(key);
    if (keys.size() < kBatch) return absl::OkStatus();
    if (!file) file.reset(std::tmpfile());
    if (!file || std::fwrite(keys.data(), 8, kBatch, file.get()) < kBatch)
      return absl::ErrnoToStatus(errno, "cannot keep keys in /tmp");
    filed += kBatch;
    keys.clear();
    return absl::OkStatus();
  }

  absl::StatusOr<uint64_t> Count() && {
    uint64_t repeats = 0;
    for (auto& [newest, file, filed] : piles_) {
      std::vector<uint64_t> keys = std::move(newest);
      keys.insert(keys.begin(), filed, 0);
      if (file && (std::fseek(file.get(), 0, SEEK_SET) != 0 ||
                   std::fread(keys.data(), 8, filed, file.get()) < filed))
        return absl::ErrnoToStatus(errno, "cannot keep keys in /tmp");
      std::ranges::sort(keys);
      repeats += keys.end() - std::unique(keys.begin(), keys.end());
    }
    return repeats;
  }

 private:
  static constexpr size_t kBatch = 64 << 10;
  struct Pile {
    std::vector<uint64_t> keys;
    std::unique_ptr<FILE, int (*)(FILE*)> file = {nullptr, std::fclose};
    size_t filed = 0;
  };
  std::array<Pile, 64> piles_;
};

}  // namespace sherwood::formats
