#pragma once

#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "storage/file/encoding.h"
#include "storage/slot/mutation.h"

namespace sherwood {

// Each writer's last piece in one slot, so that no retry is applied twice.
//
// Pieces older than kRetryWindow are forgotten, and from then on refused. Since
// a retry keeps its sequence number, that is safe whatever the clocks do.
class SeenWrites {
 public:
  // What the piece did if it has been applied, or nothing if it is new. An
  // error if it must not be applied.
  absl::StatusOr<std::optional<Skipped>> Check(WriteId id, uint64_t now_us);

  void Record(WriteId id, Skipped skipped) {
    last_[id.writer] = {id.sequence, id.step, std::move(skipped)};
  }

  bool Has(uint64_t writer) const { return last_.contains(writer); }
  size_t writers() const { return last_.size(); }

  void Encode(Encoder& out) const;
  static SeenWrites Decode(Decoder& in);

 private:
  struct Piece {
    uint64_t sequence;
    uint64_t step;
    Skipped skipped;
  };

  absl::flat_hash_map<uint64_t, Piece> last_;
  uint64_t horizon_us_ = 0;  // Nothing before it is remembered or accepted.
};

}  // namespace sherwood
