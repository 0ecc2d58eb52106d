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
// A piece is remembered for kRetryWindow by the steady clock, so setting the
// wall clock forgets nothing. From then on its sequence number is refused,
// unless that is about the present time. Such a piece is new, and was stamped
// after the wall clock had been set back.
class SeenWrites {
 public:
  // The most memory that one writer takes, unless its last piece skipped rows.
  static constexpr size_t kWriterBytes = 40;

  // Returns what the piece skipped if it has been applied, or nothing if it is
  // new. Fails if it must not be applied.
  absl::StatusOr<std::optional<Skipped>> Check(
      WriteId id, Now now, size_t most_writers = kMaxWritersPerSlot);

  void Record(WriteId id, const Skipped& skipped);

  // Forgets old pieces. Check does this too, but a secondary never calls Check.
  void ForgetOld(Now now);

  size_t size() const { return last_.size(); }
  bool Has(uint64_t writer) const { return last_.contains(writer); }

  void Encode(Encoder& out) const;
  static SeenWrites Decode(Decoder& in);

 private:
  static constexpr int kSequenceBits = 54;  // Enough until the year 2540.

  struct Last {
    uint64_t sequence : kSequenceBits;
    uint64_t minute : 64 - kSequenceBits;  // When it came. It wraps.
  };

  // The fields that most pieces do not need.
  struct Details {
    uint64_t step = 0;
    Skipped skipped;
  };

  const Details& DetailsOf(uint64_t writer) const;

  // Both are by writer.
  absl::flat_hash_map<uint64_t, Last> last_;
  absl::flat_hash_map<uint64_t, Details> details_;
  uint64_t horizon_us_ = 0;  // Every sequence that it has forgotten is lower.
  uint64_t minute_ = 0;      // Counted from the first call.
  std::optional<SteadyClock::time_point> minute_began_;
};

}  // namespace sherwood
