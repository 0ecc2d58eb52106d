#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "transport/channel.h"

namespace sherwood::internal {

// Opens a second connection to each server, for a group's steps. Thread-safe.
class StepChannels {
 public:
  const Channel* Of(const Channel& channel) {
    const MutexLock lock(mutex_);
    return &channels_
                .try_emplace(channel.address(), channel.address(),
                             channel.identity())
                .first->second;
  }

 private:
  Mutex mutex_;
  std::map<std::string, Channel> channels_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood::internal
