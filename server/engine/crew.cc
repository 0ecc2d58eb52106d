#include "server/engine/crew.h"

#include <functional>

namespace sherwood {

Crew::Crew(unsigned cores) : cores_(cores) {
  while (helpers_.size() + 1 < cores)
    helpers_.emplace_back(std::bind_front(&Crew::Help, this));
}

void Crew::Run(size_t wanted_helpers, absl::FunctionRef<void()> work) {
  Job job = {work};
  {
    const MutexLock lock(mutex_);
    for (++busy_; busy_ < cores_ && wanted_helpers > 0;
         ++busy_, --wanted_helpers) {
      invitations_.push_back(&job);
      invited_.notify_one();
    }
  }
  work();
  MutexLock lock(mutex_);
  busy_ -= 1 + std::erase(invitations_, &job);
  while (job.working > 0) finished_.wait(lock);
}

void Crew::Help(const std::stop_token& stop) {
  MutexLock lock(mutex_);
  while (
      invited_.wait(lock, stop, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
        return !invitations_.empty();
      })) {
    Job& job = *invitations_.front();
    invitations_.pop_front();
    ++job.working;
    lock.unlock();
    job.work();
    lock.lock();
    --busy_;
    if (--job.working == 0) finished_.notify_all();
  }
}

}  // namespace sherwood
