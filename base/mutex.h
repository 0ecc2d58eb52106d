// The standard locks, with thread annotations. Debian's absl::Mutex has
// deadlock detection on, which is slow and misleads ThreadSanitizer.

#pragma once

#include <condition_variable>
#include <mutex>
#include <shared_mutex>

#include "absl/base/thread_annotations.h"

namespace sherwood {

class ABSL_LOCKABLE Mutex : public std::mutex {};
class ABSL_LOCKABLE SharedMutex : public std::shared_mutex {};

// A std::condition_variable can wait on this lock too. If the wait has a time
// limit, use a TimedCondition instead.
class ABSL_SCOPED_LOCKABLE MutexLock : public std::unique_lock<std::mutex> {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : unique_lock(mutex) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() {}
};

class ABSL_SCOPED_LOCKABLE WriterLock : std::lock_guard<std::shared_mutex> {
 public:
  explicit WriterLock(SharedMutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : lock_guard(mutex) {}
  ~WriterLock() ABSL_UNLOCK_FUNCTION() {}
};

class ABSL_SCOPED_LOCKABLE ReaderLock : std::shared_lock<std::shared_mutex> {
 public:
  explicit ReaderLock(SharedMutex& mutex) ABSL_SHARED_LOCK_FUNCTION(mutex)
      : shared_lock(mutex) {}
  ~ReaderLock() ABSL_UNLOCK_FUNCTION() {}
};

}  // namespace sherwood
