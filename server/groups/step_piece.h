#pragma once

#include <span>
#include <vector>

#include "server/engine/engine.h"

namespace sherwood {

// One worker's gradients for one step, in a run of one server's slots.
struct StepPiece {
  // A part names its table by id, so as not to keep a dropped one alive.
  struct Part {
    uint64_t table_id;
    std::optional<float> learning_rate;
    uint64_t event_time_us;
  };

  // Checks the write. The slots are those of the shard's from `first_slot` up
  // to `end_slot`.
  static absl::StatusOr<StepPiece> Make(const Engine& engine,
                                        uint32_t first_slot, uint32_t end_slot,
                                        std::span<const WritePart> parts,
                                        Batch batch,
                                        std::span<const SlotMark> seen,
                                        uint64_t map_epoch = 0);

  size_t bytes() const;

  std::vector<uint32_t> slots;  // In order.
  std::vector<Mark> seen;       // One for each of the slots.
  std::vector<Part> parts;
  Batch batch;
  uint64_t map_epoch = 0;
  uint64_t step = 0;
  uint64_t sequence = 0;  // When it was first sent.
  SteadyClock::time_point deadline;
};

// Applies one step to `slots`, which are in order: the sum of the pieces'
// gradients there, each times `scale`, added in the order given.
absl::Status ApplyStep(Engine& engine, WriteId id,
                       std::span<const StepPiece* const> pieces,
                       std::span<const uint32_t> slots, float scale);

// Returns the outcome of the step in the piece's slots. Those that have yet to
// apply it fail with `otherwise`.
Written AnswerFor(Shard& shard, WriteId id, const StepPiece& piece,
                  const absl::Status& otherwise);

}  // namespace sherwood
