#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "sherwood/client.h"
#include "sherwood/cuda/types.h"

namespace sherwood::cuda {

class Backend;

// One input of a model, and the table that its keys are looked up in. Features
// may share a table, and then share its unique keys.
struct Feature {
  Table table;
  Bags bags;
};

// The gradients that Reduce has summed, on the device. The caller may change
// the values, in stream order, before the push.
struct Gradients {
  struct OfTable {
    Table table;
    size_t size;             // Unique keys, in order of first appearance.
    const Key* keys;         // [size]
    const uint32_t* counts;  // [size]: how often each key is in the batch.
    float* values;           // [size, dim]
  };

  // Every table's values, with no gaps, so that one launch can scale them all.
  float* values = nullptr;
  size_t value_count = 0;
  std::vector<OfTable> tables;  // In order of first appearance.
};

// A table's unique keys on the host, and where ReduceInto puts their gradients.
struct TablePlace {
  Table table;
  std::span<const Key> keys;
  // Where the table starts in the array of counts, which has one for each key,
  // and in that of values, which has a row for each. Tables leave no gaps.
  size_t first_count;
  size_t first_value;
};

class Lookup;

struct PushSettings {
  // These mean what they do in PushOptions, and apply to all tables.
  std::optional<float> learning_rate;
  std::optional<std::chrono::system_clock::time_point> event_time;
  // Other lookups whose gradients join this push, to accumulate over several
  // batches. Each key takes one step for them all.
  std::span<Lookup* const> others;
  // Makes the push this worker's part in the group's next step. Finish it
  // before starting another.
  std::optional<Group> group;
};

// Takes batches through pull and push on a GPU, one at a time:
//
//   StartPull, FinishPull, then for training Reduce, StartPush, FinishPush.
//
// It keeps its device and pinned buffers from batch to batch, so reuse it. Use
// three lookups to have the next pull and the last push in flight while a batch
// computes.
//
// Each call queues its work on the stream that it is given, after this lookup's
// earlier work on any stream. Once the buffers have grown, only the destructor
// synchronizes the device. It is for one thread at a time.
class Lookup {
 public:
  // Creates a lookup on the calling thread's current device. Fails with
  // FAILED_PRECONDITION if there is no driver or no GPU. With no allocator,
  // device memory is CUDA's own.
  static absl::StatusOr<Lookup> Create(const Client& client,
                                       Allocator allocator = {});

  Lookup(Lookup&&) noexcept = default;
  Lookup& operator=(Lookup&&) noexcept = default;

  // Removes duplicate keys on the device, and has a thread fetch their rows.
  // The features' arrays may be reused once the stream has passed this call, or
  // at once if the call fails.
  //
  // It first waits for a push in flight. If that push failed and FinishPush has
  // not said so, this returns the failure and does nothing else.
  //
  // The key `padding` is left out of bags, reads as zeros and is never pushed.
  absl::Status StartPull(std::span<const Feature> features, Stream stream,
                         PullMode mode = PullMode::kTraining,
                         std::optional<Key> padding = {});

  // Waits for the rows, and queues their copy to the device. FinishPull does
  // this if it has not been done, so call it only to put the copy on another
  // stream.
  absl::Status AwaitRows(Stream stream);

  // Waits for the rows, and queues the kernel that fills an output for each
  // feature. Bad offsets are reported here, and then nothing is written.
  absl::Status FinishPull(Dtype dtype, std::span<const Matrix> outputs,
                          Stream stream);

  // Queues the reduction of each output's gradient to one for each unique key,
  // in fp32 and with the same bits on every run. A second call adds to the
  // first.
  absl::Status Reduce(Dtype dtype, std::span<const ConstMatrix> gradients,
                      Stream stream);

  // Returns nothing before Reduce, or once the push has started.
  Gradients gradients() const;

  // These two are for a caller that keeps gradients and pushes them itself.
  // Once the rows have come, `places` is valid until the next pull. ReduceInto
  // is Reduce into the caller's device arrays, of which `values` is aligned to
  // 16 bytes. A feature that has no gradient gets a null matrix, and adds to no
  // count.
  std::vector<TablePlace> places() const;
  absl::Status ReduceInto(Dtype dtype, std::span<const ConstMatrix> gradients,
                          float* values, uint32_t* counts, Stream stream);

  // Queues the copy to the host, and has a thread push it. Client::Flush does
  // not wait for this push.
  absl::Status StartPush(Stream stream, const PushSettings& settings = {});

  // Waits for the push that this lookup started.
  absl::Status FinishPush(Receipt* receipt = nullptr);

 private:
  friend Lookup LookupOn(const Client& client,
                         std::unique_ptr<Backend> backend);
  struct State;
  explicit Lookup(std::shared_ptr<State> state) : state_(std::move(state)) {}
  absl::Status CheckUsable() const;
  absl::Status CheckPulled(const char* call, Stream stream) const;

  std::shared_ptr<State> state_;
};

}  // namespace sherwood::cuda
