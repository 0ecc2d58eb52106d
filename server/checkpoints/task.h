#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include "base/status.h"

namespace sherwood {

struct TaskProgress {
  bool finished = false;
  uint64_t done_bytes = 0;
  uint64_t total_bytes = 0;
  uint64_t activity = 0;  // Changes with work that is not counted in bytes.
  // For a restore's check: what it reads, and which tables cannot stay live,
  // and which guarded ones it would roll back.
  uint64_t checkpoint_id = 0;
  std::vector<std::string> replaced;
  std::vector<std::string> written;
};

// Long work on a thread of its own, which callers poll. Destroying it asks the
// work to stop, and waits for that.
class Task {
 public:
  using Work = std::function<absl::Status(const std::stop_token&,
                                          std::atomic<uint64_t>& done_bytes)>;

  Task(uint64_t total_bytes, Work work)
      : total_bytes_(total_bytes),
        thread_([this,
                 work = std::move(work)](const std::stop_token& stop) mutable {
          const absl::Status status = work(stop, done_bytes_);
          work = nullptr;  // What it holds is free by the time it has ended.
          promise_.set_value(status);
        }) {}

  bool running() const {
    return status_.wait_for(std::chrono::seconds(0)) !=
           std::future_status::ready;
  }

  // Returns the progress, or the error with which the work has ended.
  absl::StatusOr<TaskProgress> Poll() const {
    if (running()) return TaskProgress{false, done_bytes_, total_bytes_};
    RETURN_IF_ERROR(status_.get());
    return TaskProgress{true, total_bytes_, total_bytes_};
  }

 private:
  const uint64_t total_bytes_;
  std::atomic<uint64_t> done_bytes_ = 0;
  std::promise<absl::Status> promise_;
  const std::shared_future<absl::Status> status_ = promise_.get_future();
  std::jthread thread_;
};

}  // namespace sherwood
