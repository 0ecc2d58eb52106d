#include "storage/slot/seen_writes.h"
#include "absl/strings/str_cat.h"

namespace sherwood {
namespace {

bool IsPresent(uint64_t sequence, Now now) {
  const auto [earlier, later] = std::minmax(sequence, now.wall_us);
  return later - earlier < kRetryWindow.count() / 2;
}

}  // namespace

absl::StatusOr<std::optional<Skipped>> SeenWrites::Check(WriteId id, Now now,
                                                         size_t most_writers) {
  ForgetOld(now);
  // A step's record is as recent as its last piece, however long the first
  // waited.
  const Details& details = DetailsOf(id.writer);
  if (id.step != 0 && details.step == id.step) return details.skipped;
  if (id.sequence >> kSequenceBits != 0)
    return absl::AbortedError(
        "the write's sequence number is centuries ahead of this server's "
        "clock, which counts microseconds");
  const auto last = last_.find(id.writer);
  if (last == last_.end()) {
    if (id.sequence < horizon_us_ && !IsPresent(id.sequence, now))
      return absl::AbortedError(
          "the write was first sent over an hour ago by this server's clock, "
          "too long to tell if it was applied");
    if (last_.size() < most_writers) return std::nullopt;
    return absl::UnavailableError(absl::StrCat(
        "too many writers in the last hour: this server remembers ",
        most_writers, ", so keep clients for longer",
        most_writers < kMaxWritersPerSlot ? ", or raise --memory-limit" : ""));
  }
  const auto order = id.step != 0
                         ? id.step <=> details.step
                         : id.sequence <=> uint64_t{last->second.sequence};
  if (order < 0)
    return absl::AbortedError("the writer has since sent a later write");
  return order == 0 ? std::optional(details.skipped) : std::nullopt;
}

void SeenWrites::Record(WriteId id, const Skipped& skipped) {
  last_[id.writer] = {id.sequence, minute_};
  if (id.step != 0 || skipped.overflowed > 0 || !skipped.turned_away.empty()) {
    details_[id.writer] = {id.step, skipped};
  } else if (!details_.empty()) {
    details_.erase(id.writer);
  }
}

const SeenWrites::Details& SeenWrites::DetailsOf(uint64_t writer) const {
  static const Details kNone;
  if (details_.empty()) return kNone;
  const auto found = details_.find(writer);
  return found == details_.end() ? kNone : found->second;
}

void SeenWrites::ForgetOld(Now now) {
  constexpr std::chrono::minutes kMinute(1);
  if (!minute_began_) minute_began_ = now.steady;
  const int64_t passed = (now.steady - *minute_began_) / kMinute;
  if (passed <= 0) return;
  absl::erase_if(last_, [&](const auto& entry) {
    const Last last = entry.second;
    const Last age = {.minute = minute_ - last.minute};
    if ((static_cast<int64_t>(age.minute) + passed) * kMinute <= kRetryWindow ||
        IsPresent(last.sequence, now))
      return false;
    horizon_us_ = std::max<uint64_t>(horizon_us_, last.sequence + 1);
    return true;
  });
  minute_ += passed;
  *minute_began_ += passed * kMinute;
  absl::erase_if(details_, [&](const auto& entry) {
    return !last_.contains(entry.first);
  });
  last_.rehash(0);
  details_.rehash(0);
}

void SeenWrites::Encode(Encoder& out) const {
  out.Put(horizon_us_);
  out.PutCount(last_.size());
  for (const auto& [writer, last] : last_) {
    const auto& [step, skipped] = DetailsOf(writer);
    for (const uint64_t number :
         {writer, uint64_t{last.sequence}, step, skipped.overflowed})
      out.Put(number);
    out.Put(skipped.turned_away);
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
