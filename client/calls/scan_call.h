#pragma once

#include <memory>

#include "sherwood/table.h"

namespace sherwood::internal {

// One pass over a table's rows. It is for one thread at a time.
class ScanCall {
 public:
  explicit ScanCall(const Table& table, const ScanOptions& options = {});
  ~ScanCall();

  // The page is valid until the next call, and is empty only at the end.
  absl::StatusOr<ScanPage> Next();

 private:
  struct State;
  const std::unique_ptr<State> state_;
};

}  // namespace sherwood::internal
