#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "sherwood/receipt.h"

namespace sherwood {

struct PushBatch;

namespace internal {
class Membership;
}

// What a step does with the sum of its workers' gradients.
enum class Reduction : uint8_t {
  // Divides it by the group's size, as DistributedDataParallel does, even once
  // some workers have left.
  kMean,
  kSum,
};

// All the workers of a group give the same options, except for `worker`.
struct GroupOptions {
  std::string name;     // It follows the rules for a table's name.
  uint32_t size = 0;    // 1 to 4,096.
  uint32_t worker = 0;  // This worker's number, from 0.
  Reduction reduction = Reduction::kMean;
};

// One worker's place in a synchronous group, from Client::JoinGroup. It is
// cheap to copy, and its calls take turns. Dropping it does not leave the
// group: the others time out, as they should if this worker has failed.
class Group {
 public:
  Group(const Group&) = default;
  Group& operator=(const Group&) = default;

  // Pushes this worker's part of the next step, which may be empty. It returns
  // once all the workers have pushed, and each key has taken one optimizer step
  // for them all.
  //
  // Bad input is refused before anything is sent, and the step is still to
  // come. Keys that are turned away for memory do not stop it. After any other
  // failure the group goes on only if the receipt can be resumed. A step that
  // times out names the missing workers, and breaks the group for good.
  absl::Status Push(std::span<const PushBatch> batches,
                    Receipt* receipt = nullptr) const;

  // Leaves the group, whose later steps go on without this worker. It is safe
  // to call again after a failure.
  absl::Status Leave() const;

 private:
  friend class Client;
  explicit Group(std::shared_ptr<internal::Membership> membership)
      : membership_(std::move(membership)) {}

  std::shared_ptr<internal::Membership> membership_;
};

}  // namespace sherwood
