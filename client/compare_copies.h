#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sherwood/client.h"

namespace sherwood::internal {

struct CopiesCompared {
  struct Difference {
    uint32_t slot = 0;
    std::string primary;  // Addresses.
    std::string copy;
  };

  uint64_t compared = 0;  // Replicas compared with their primaries.
  std::vector<Difference> differences;
};

// Compares every bit of an elastic cluster's copies, while training goes on.
absl::StatusOr<CopiesCompared> CompareCopies(const Client& client);

}  // namespace sherwood::internal
