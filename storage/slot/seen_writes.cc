#include "storage/slot/seen_writes.h"

#include "core/limits.h"

namespace sherwood {

absl::StatusOr<std::optional<Skipped>> SeenWrites::Check(WriteId id,
                                                         uint64_t now_us) {
  constexpr uint64_t kWindowUs = kRetryWindow.count();
  constexpr uint64_t kSweepEveryUs = kWindowUs / 60;
  if (now_us > horizon_us_ + kWindowUs + kSweepEveryUs) {
    horizon_us_ = now_us - kWindowUs;
    absl::erase_if(last_, [&](const auto& entry) {
      return entry.second.sequence < horizon_us_;
    });
  }
  // A step's record is as recent as its last piece, however long the first
  // waited.
  const auto found = last_.find(id.writer);
  if (id.step != 0 && found != last_.end() && found->second.step == id.step)
    return found->second.skipped;
  if (id.sequence < horizon_us_) {
    return absl::AbortedError(
        "the write was first sent over an hour ago by this server's clock, too "
        "long to tell if it was applied");
  }
  if (id.sequence > now_us + kWindowUs) {
    return absl::AbortedError(
        "the write's sequence number is over an hour ahead of this server's "
        "clock");
  }
  if (found == last_.end()) {
    if (last_.size() >= kMaxWritersPerSlot)
      return absl::UnavailableError("too many writers in the last hour");
    return std::nullopt;
  }
  const Piece& last = found->second;
  const auto order =
      id.step != 0 ? id.step <=> last.step : id.sequence <=> last.sequence;
  if (order < 0)
    return absl::AbortedError("the writer has since sent a later write");
  return order == 0 ? std::optional(last.skipped) : std::nullopt;
}

void SeenWrites::Encode(Encoder& out) const {
  out.Put(horizon_us_);
  out.PutCount(last_.size());
  for (const auto& [writer, piece] : last_) {
    for (const uint64_t number :
         {writer, piece.sequence, piece.step, piece.skipped.overflowed})
      out.Put(number);
    out.Put(piece.skipped.turned_away);
  }
}

SeenWrites SeenWrites::Decode(Decoder& in) {
  SeenWrites seen;
  seen.horizon_us_ = in.Get<uint64_t>();
  for (uint32_t left = in.GetCount(32); left > 0; --left) {
    const WriteId id = {in.Get<uint64_t>(), in.Get<uint64_t>(),
                        in.Get<uint64_t>()};
    seen.Record(id, {in.Get<uint64_t>(), in.GetBits()});
  }
  return seen;
}

}  // namespace sherwood
