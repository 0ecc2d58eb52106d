#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <set>
#include <thread>
#include <vector>

#include "base/mutex.h"

namespace sherwood::internal {

// Runs a bounded number of tasks at once, on threads that it starts as they are
// needed. Thread-safe.
class WorkerPool {
 public:
  // `on_start` runs first on each new thread.
  explicit WorkerPool(
      size_t most_tasks, std::function<void()> on_start = [] {})
      : most_tasks_(most_tasks), on_start_(std::move(on_start)) {}
  // Finishes all tasks.
  ~WorkerPool();

  // Blocks while `most_tasks` are unfinished.
  void Submit(std::function<void()> task);

  // Waits for the tasks that have been submitted so far.
  void Drain();

 private:
  void Work();

  const size_t most_tasks_;
  const std::function<void()> on_start_;
  Mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable task_ended_;
  std::deque<std::pair<uint64_t, std::function<void()>>> queue_
      ABSL_GUARDED_BY(mutex_);
  std::set<uint64_t> unfinished_ ABSL_GUARDED_BY(mutex_);
  uint64_t submitted_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood::internal
