#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/status.h"

namespace sherwood {

namespace internal {
struct Access;
class WriteCall;
}  // namespace internal

enum class Outcome : uint8_t {
  kApplied,
  kNotApplied,
  kPartlyApplied,  // Some slots have applied their keys, and the rest have not.
  kUnknown,        // A server may have applied keys and not been heard from.
};

// What became of a push, assign or erase. After a failure it holds a copy of
// the write. It is for one thread at a time.
class Receipt {
 public:
  Outcome outcome() const;

  // Rows that a push left as they were, because they would have overflowed.
  uint64_t overflowed_rows() const;

  // Sends what has not been acknowledged, with a new timeout. Nothing is
  // applied twice, which repeating the original call cannot promise. It works
  // for an hour after the first try.
  absl::Status Resume();

 private:
  friend internal::Access;
  std::shared_ptr<internal::WriteCall> call_;  // Null if nothing was sent.
};

}  // namespace sherwood
