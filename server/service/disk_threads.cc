#include "server/service/disk_threads.h"

namespace sherwood {

void DiskThreads::Run(const Handler& handler, const Rope& request,
                      const Respond& respond) {
  MutexLock lock(mutex_);
  if (waiting_bytes_ > most_request_bytes_) {
    lock.unlock();
    return handler(request, respond);
  }
  waiting_bytes_ += request.size();
  calls_.push_back({handler, request, respond});
  if (++unfinished_ > threads_.size() && threads_.size() < most_threads_)
    threads_.emplace_back(std::bind_front(&DiskThreads::Work, this));
  has_call_.notify_one();
}

void DiskThreads::Work(const std::stop_token& stop) {
  MutexLock lock(mutex_);
  while (has_call_.wait(lock, stop,
                        [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
                          return !calls_.empty();
                        })) {
    Call call = std::move(calls_.front());
    calls_.pop_front();
    waiting_bytes_ -= call.request.size();
    lock.unlock();
    call.handler(call.request, call.respond);
    call = {};
    lock.lock();
    --unfinished_;
  }
}

}  // namespace sherwood
