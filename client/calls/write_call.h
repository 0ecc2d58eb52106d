#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "batch/batch.h"
#include "client/calls/call.h"
#include "client/calls/step_channels.h"
#include "core/member.h"
#include "sherwood/client.h"

namespace sherwood::internal {

// What makes a push part of a group's step.
struct StepOf {
  Member member;
  uint64_t number;
  size_t piece_bytes;
  // Steps that wait would use up a shared connection's calls.
  std::shared_ptr<StepChannels> channels;
};

// One push, assign or erase, with its own copy of the data until it succeeds.
class WriteCall {
 public:
  // Checks, merges and routes the batches. For an assign their gradients are
  // the rows, and for an erase they have none.
  static absl::StatusOr<std::shared_ptr<WriteCall>> Prepare(
      std::shared_ptr<Cluster> cluster, WriteKind kind,
      std::span<const PushBatch> batches, std::optional<StepOf> step = {});

  // Sends the pieces that have not been acknowledged.
  absl::Status Run(SteadyClock::time_point deadline);
  absl::Status Resume() { return Run(cluster_->Deadline()); }

  Outcome outcome() const;
  uint64_t overflowed_rows() const;
  std::map<std::string, std::vector<Key>> turned_away() const;
  // Returns whether every piece has been acknowledged. Any thread may ask.
  bool acknowledged() const { return acknowledged_; }

 private:
  // What is sent. A transport may hold it after the call has gone.
  struct Payload {
    Batch batch;
    // If the values travel in 16 bits, they are here and not in the batch.
    PooledArray<uint16_t> halves;
  };
  struct TableOptions {
    std::optional<float> learning_rate;
    uint64_t event_time_us;
  };
  struct Progress {
    // The same for every try, and for the pieces that this one is split into.
    std::shared_ptr<WriterPool::Id> id;
    std::vector<SlotMark> seen;  // What the last try carried.
    // Whether some slot has applied its keys or turned them away.
    bool some_applied = false;
    uint64_t overflowed = 0;
    std::vector<TableIndex> named;  // The tables that its request names.
    // This has an entry for each named table, or is empty.
    std::vector<std::vector<Key>> turned_away;
  };

  absl::Status Cut();
  absl::Status CheckNoneTurnedAway() const;
  absl::Status SendWhileRemembered();
  void Add(Piece piece, Progress progress, bool unanswered);
  void Reroute(SharedRoutes routes);
  void AddStep(const Piece& piece, const StepOf& of, v1::Step& step) const;
  Rope Request(size_t piece);
  absl::Status Receive(size_t piece, const Rope& message);

  const SteadyClock::time_point issued_ = SteadyClock::now();
  const uint64_t push_id_ = RandomId();
  std::optional<SteadyClock::time_point> first_sent_;
  std::shared_ptr<Cluster> cluster_;
  SharedRoutes routes_;
  WriteKind kind_ = WriteKind::kPush;
  std::optional<StepOf> step_;
  SteadyClock::time_point deadline_;
  std::atomic<bool> acknowledged_ = false;
  std::vector<Record> records_;
  std::vector<TableOptions> options_;
  Dtype dtype_ = Dtype::kFloat32;
  std::shared_ptr<const Payload> payload_;
  // Why each table that spills has turned keys away, by the table's name.
  std::map<std::string, std::string> why_full_;
  // These three have an entry for each piece.
  std::vector<Piece> pieces_;
  std::vector<Progress> progress_;
  std::vector<Exchange> exchanges_;
};

}  // namespace sherwood::internal
