#pragma once

#include <atomic>
#include <deque>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "core/limits.h"
#include "storage/file/encoding.h"

namespace sherwood {

// A slot's latest log records, which some copy may lack. Thread-safe.
class Tail {
 public:
  // `total_bytes` is shared by all tails.
  explicit Tail(std::atomic<size_t>& total_bytes) : total_bytes_(total_bytes) {}

  void Add(uint64_t position, Bytes record) {
    total_bytes_ += record.size();
    const MutexLock lock(mutex_);
    spare_.assign(record.begin(), record.end());
    records_.push_back({position, std::exchange(spare_, {})});
  }

  // Appends the records after `after`, up to `through`, until `out` has
  // `most_bytes`. Returns the position that it has reached.
  uint64_t Read(uint64_t after, uint64_t through, size_t most_bytes,
                Encoder& out) const {
    const MutexLock lock(mutex_);
    for (const auto& [position, bytes] : records_) {
      if (position <= after) continue;
      if (position != after + 1 || position > through ||
          out.bytes.size() >= most_bytes ||
          (!out.bytes.empty() &&
           out.bytes.size() + bytes.size() > kMaxBulkBytes))
        break;
      out.PutArray<std::byte>(bytes);
      ++after;
    }
    return after;
  }

  bool Has(uint64_t position) const {
    const MutexLock lock(mutex_);
    return !records_.empty() && records_.front().position <= position &&
           position <= records_.back().position;
  }

  void DropThrough(uint64_t position) {
    const MutexLock lock(mutex_);
    while (!records_.empty() && records_.front().position <= position) {
      total_bytes_ -= records_.front().bytes.size();
      if (records_.front().bytes.capacity() <= kMostSpareBytes)
        spare_ = std::move(records_.front().bytes);
      records_.pop_front();
    }
  }

 private:
  static constexpr size_t kMostSpareBytes = 16 << 10;

  struct Record {
    uint64_t position;
    std::vector<std::byte> bytes;
  };

  std::atomic<size_t>& total_bytes_;
  mutable Mutex mutex_;  // Taken last, under the slot's lock.
  std::deque<Record> records_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::byte> spare_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
