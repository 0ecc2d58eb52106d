#include "client/calls/worker_pool.h"

namespace sherwood::internal {

WorkerPool::~WorkerPool() {
  std::vector<std::thread> threads;
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    threads.swap(threads_);
  }
  has_work_.notify_all();
  for (std::thread& thread : threads) thread.join();
}

void WorkerPool::Submit(std::function<void()> task) {
  MutexLock lock(mutex_);
  while (unfinished_.size() >= most_tasks_) task_ended_.wait(lock);
  unfinished_.insert(++submitted_);
  queue_.emplace_back(submitted_, std::move(task));
  if (threads_.size() < unfinished_.size())
    threads_.emplace_back([this] { Work(); });
  has_work_.notify_one();
}

void WorkerPool::Drain() {
  MutexLock lock(mutex_);
  const uint64_t last = submitted_;
  while (!unfinished_.empty() && *unfinished_.begin() <= last)
    task_ended_.wait(lock);
}

void WorkerPool::Work() {
  on_start_();
  MutexLock lock(mutex_);
  while (true) {
    while (queue_.empty() && !stopping_) has_work_.wait(lock);
    if (queue_.empty()) return;
    auto [number, task] = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
    unfinished_.erase(number);
    task_ended_.notify_all();
  }
}

}  // namespace sherwood::internal
