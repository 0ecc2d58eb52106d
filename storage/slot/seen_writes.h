#pragma once

#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/limits.h"
#include "storage/file/encoding.h"
#include "storage/slot/mutation.h"

namespace sherwood {

// Each writer's last piece in one slot, so that no retry is applied twice.
//
// Pieces older than kRetryWindow are forgotten, and from then on refused. Since
// a retry keeps its sequence number, that is safe whatever the clocks do.
class SeenWrites {
 public:
  // The most that one takes, unless its last piece left some rows alone.
  static constexpr size_t kWriterBytes = 40;

  // What the piece did if it has been applied, or nothing if it is new. An
  // error if it must not be applied.
  absl::StatusOr<std::optional<Skipped>> Check(
      WriteId id, uint64_t now_us, size_t most_writers = kMaxWritersPerSlot);

  void Record(WriteId id, const Skipped& skipped);

  // Check does this, but a copy that only follows is never asked to check.
  void ForgetOld(uint64_t now_us);

  bool Has(uint64_t writer) const { return last_.contains(writer); }

  void Encode(Encoder& out) const;
  static SeenWrites Decode(Decoder& in);

 private:
  // What few pieces have.
  struct Details {
    uint64_t step = 0;
    Skipped skipped;
  };

  const Details& DetailsOf(uint64_t writer) const;

  absl::flat_hash_map<uint64_t, uint64_t> last_;  // Sequences, by writer.
  absl::flat_hash_map<uint64_t, Details> details_;
  uint64_t horizon_us_ = 0;  // Nothing before it is remembered or accepted.
};

}  // namespace sherwood
