#pragma once

#include <cstdlib>
#include <iostream>

#include "absl/status/statusor.h"

namespace example {

// Ends the program if a call has failed.
inline void Check(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << "error: " << status.message() << "\n";
  std::quick_exit(1);
}

template <typename T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

}  // namespace example
