#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/mutex.h"
#include "proto/channel.h"

namespace sherwood::internal {

// A second connection to each server that is asked for. Thread-safe.
class Twins {
 public:
  const Channel* Of(const Channel& channel) {
    const MutexLock lock(mutex_);
    return &twins_
                .try_emplace(channel.address(), channel.address(),
                             channel.identity())
                .first->second;
  }

 private:
  Mutex mutex_;
  std::map<std::string, Channel> twins_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood::internal
