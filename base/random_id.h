#pragma once

#include <sys/random.h>

#include <cerrno>
#include <cstdint>

#include "base/invariant.h"

namespace sherwood {

// Returns an unguessable number that is never zero.
inline uint64_t RandomId() {
  uint64_t id = 0;
  while (id == 0)
    SHERWOOD_INVARIANT(getrandom(&id, sizeof(id), 0) > 0 || errno == EINTR);
  return id;
}

}  // namespace sherwood
