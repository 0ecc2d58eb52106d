// gRPC hangs in a child that was forked after the parent used it, even on a new
// channel. So such a child must not call it, nor run destructors that would.

#pragma once

#include <memory>
#include <utility>

#include "absl/status/status.h"

namespace sherwood::internal {

// Call this before the first use of gRPC.
void WatchForForks();

// Fails in a child that was forked after WatchForForks.
absl::Status CheckNotForked();

// Makes an object that such a child leaks instead of destroying.
template <typename T, typename... Arguments>
std::shared_ptr<T> MakeForkSafe(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [](T* object) {
            if (CheckNotForked().ok()) delete object;
          }};
}

}  // namespace sherwood::internal
