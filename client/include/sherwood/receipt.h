#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "sherwood/key.h"

namespace sherwood {

namespace internal {
struct Internals;
class WriteCall;
}  // namespace internal

enum class Outcome : uint8_t {
  kApplied,
  kNotApplied,
  kPartlyApplied,  // Some slots have not applied it, or turned keys away.
  kUnknown,        // A server may have applied keys and not been heard from.
};

// What became of a push, assign or erase. After a failure it holds a copy of
// the write. It is for one thread at a time.
class Receipt {
 public:
  Outcome outcome() const;

  // Counts the rows that a push left unchanged, because they would have
  // overflowed.
  uint64_t overflowed_rows() const;

  // Returns, by table, the new keys that the servers had no room for, in no
  // useful order. The other keys were applied, so to try again, write only
  // these. Resume does not send them.
  std::map<std::string, std::vector<Key>> turned_away() const;

  // Sends what has not been acknowledged, with a new timeout. Nothing is
  // applied twice, which repeating the original call cannot promise. It works
  // for an hour after the first try.
  absl::Status Resume();

 private:
  friend internal::Internals;
  std::shared_ptr<internal::WriteCall> call_;  // Null if nothing was sent.
};

}  // namespace sherwood
