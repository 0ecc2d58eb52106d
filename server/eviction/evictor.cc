#include "server/eviction/evictor.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "base/saturating.h"
#include "base/status.h"
#include "batch/key_plan.h"

namespace sherwood {
namespace {

// One in this many of the keys that are looked at goes.
constexpr size_t kKeysPerVictim = 12;
// A table with no more keys is looked at whole, and so its order is exact.
constexpr size_t kCandidates = 4096;

// The clock may have been ahead, and nothing must go early.
uint64_t MaxAgeOf(Evictor::Rule rule) {
  return rule.max_age_seconds == 0 ? UINT64_MAX
                                   : rule.max_age_seconds * kTicksPerSecond +
                                         TableClock::kMostLeadTicks;
}

}  // namespace

Evictor::Evictor(Shard& shard, const TableList::Entry& table,
                 KeyState key_state, Cause cause)
    : shard_(shard),
      table_(*table.rows),
      retention_(table.record.config.retention),
      key_state_(key_state),
      cause_(cause),
      now_(table_.clock().ticks()),
      half_life_(retention_.half_life_seconds * kTicksPerSecond) {}

bool Evictor::Breaks(Rule rule, const RowMetadata& metadata) const {
  return metadata.AgeAt(now_) > MaxAgeOf(rule) ||
         // A count of 0 is of a row that was only assigned, or imported.
         (rule.min_count > 0 && metadata.count > 0 &&
          metadata.CountAt(now_, half_life_) < rule.min_count);
}

// Evicts those of the keys that still break the rule, and returns how many.
absl::StatusOr<size_t> Evictor::EvictBy(Rule rule, uint32_t slot,
                                        std::span<const Key> keys) {
  const auto doomed = [&](Key, const RowMetadata& metadata) {
    return Breaks(rule, metadata);
  };
  return CellIn(slot).Evict(keys, cause_, doomed, reads_, shard_.journal());
}

absl::StatusOr<Evictor::Swept> Evictor::Sweep(uint32_t slot, uint64_t hash,
                                              Rule rule) {
  entries_.clear();
  reads_.Clear();
  std::optional<uint64_t> next = hash;
  if (cause_ == Cause::kTtl) {
    next = CellIn(slot).ReadHotFrom(hash, SIZE_MAX, entries_);
  } else {
    RETURN_IF_ERROR(CellIn(slot).ReadMetadata(next, reads_, entries_));
  }
  std::vector<Key> keys;
  for (const auto& [key, metadata] : entries_) {
    if (Breaks(rule, metadata)) keys.push_back(key);
  }
  if (rule.only_counts) return Swept{keys.size(), next};
  ASSIGN_OR_RETURN(const size_t removed, EvictBy(rule, slot, keys));
  return Swept{removed, next};
}

// A row that cannot be read or erased stays, and so its file is read again next
// time.
std::optional<size_t> Evictor::SweepFiles(FileCursor& cursor, Rule rule) {
  const std::shared_ptr<const ColdFiles> files = table_.cold().files();
  const auto found = std::ranges::find_if(*files, [&](const auto& file) {
    const uint64_t oldest = file->ages().oldest_write;
    return file->end() > cursor.position &&
           SaturatingSub(now_, oldest) > MaxAgeOf(rule);
  });
  if (found == files->end()) return std::nullopt;
  ColdFile& file = **found;
  if (cursor.position <= file.first())
    cursor = {file.first(), file.ages().oldest_write, now_};
  const ColdRun run = ColdRun::From(*found, cursor.position);
  cursor.position = run.end;

  reads_.Clear();
  std::vector<Key> keys;
  const LiveRows live = ReadLiveRows(shard_, table_, {&run, 1}, reads_);
  for (const ColdRecord* record : live.records) {
    if (Breaks(rule, MetadataOf(*record))) {
      keys.push_back(record->key);
    } else {
      ++cursor.kept_rows;
      cursor.kept_oldest = OlderOf(cursor.kept_oldest, *record, now_);
    }
  }
  size_t removed = 0;
  ForEachSlotRun(shard_, std::span(keys), std::identity(),
                 [&](uint32_t slot, std::span<const Key> own) {
                   removed += EvictBy(rule, slot, own).value_or(0);
                 });
  cursor.has_missed |= !live.status.ok() || removed < keys.size();
  if (run.end == file.end() && !cursor.has_missed &&
      file.notes().live <= cursor.kept_rows)
    file.RaiseOldestWrite(cursor.known_oldest, cursor.kept_oldest);
  return removed;
}

size_t Evictor::ShareOfMaxRows() const {
  return std::max<size_t>(
      retention_.max_rows * shard_.own_slots().size() / shard_.slot_count(), 1);
}

bool Evictor::IsOverMaxRows() const {
  return retention_.max_rows > 0 &&
         shard_.OwnKeys(table_, key_state_) > ShareOfMaxRows();
}

void Evictor::KeepToMaxRows(size_t most) {
  if (!IsOverMaxRows()) return;
  const size_t limit = ShareOfMaxRows();
  // A little more than it must, so that the next few keys cost nothing.
  const size_t slack = std::min<size_t>(limit / 256, 1024);
  const size_t target = limit - slack;
  StoredTable::Hand& hand = table_.hand(key_state_);
  const MutexLock lock(hand.mutex);
  for (size_t left = most + slack, now = 0;
       left > 0 && (now = shard_.OwnKeys(table_, key_state_)) > target;) {
    size_t count = std::min(left, now - target);
    if (key_state_ == kRows && table_.cold().counters().rows > 0) {
      const size_t evicted = EvictFromBothTiers(count);
      if (evicted == 0) return;  // The disk may be failing.
      left -= evicted;
      continue;
    }
    if (now <= kCandidates) hand.hash = 0;
    const double share = GatherAround(hand.slot_index, hand.hash, kCandidates);
    const auto keep = static_cast<size_t>(static_cast<double>(target) * share);
    const size_t found = candidates_.size();
    if (now > kCandidates)
      count = std::min(
          count, std::max(found / kKeysPerVictim, SaturatingSub(found, keep)));
    left -= std::max<size_t>(EvictWorst(count), 1);
  }
}

size_t Evictor::EvictDownTo(size_t rows, size_t most) {
  const MutexLock lock(table_.hand(key_state_).mutex);
  size_t evicted = 0;
  for (size_t more = 1; more > 0 && evicted < most; evicted += more) {
    const size_t now = table_.size(kRows);
    more = now > rows ? EvictFromBothTiers(std::min(now - rows, most - evicted))
                      : 0;
  }
  return evicted;
}

// Evicts up to this many from one sample, in which each tier has its share. The
// caller holds the hand's lock.
size_t Evictor::EvictFromBothTiers(size_t count)
    ABSL_NO_THREAD_SAFETY_ANALYSIS {
  constexpr size_t kMostSampleBytes = 4 << 20;
  const size_t rows = std::max<size_t>(table_.size(kRows), 1);
  const size_t cold = std::min<size_t>(table_.cold().counters().rows, rows);
  const size_t most =
      std::min(kCandidates, kMostSampleBytes / table_.row_bytes());
  const size_t sample =
      rows <= most ? rows : std::clamp(count * kKeysPerVictim, most / 4, most);

  const size_t cold_sample = sample * cold / rows;
  const std::shared_ptr<const SlotAssignment> assignment = shard_.assignment();
  // The files also have rows of replicas, which are dropped from the sample.
  const size_t hot_sample =
      (sample - cold_sample) * assignment->own_slots.size() /
          std::max<size_t>(assignment->held_slots.size(), 1) +
      1;
  StoredTable::Hand& hand = table_.hand(key_state_);
  if (sample == rows) hand.hash = 0;
  GatherHot(hand.slot_index, hand.hash, sample == rows ? SIZE_MAX : hot_sample);

  const LiveRows live =
      SampleLiveRows(shard_, table_, cold_sample, hand.cold_phase, reads_);
  // Without its cold rows, the worst of a sample would be among the best.
  if (!live.status.ok() && live.records.size() < cold_sample / 2)
    return EvictWorst(0);
  for (const ColdRecord* record : live.records) {
    if (assignment->Owns(SlotOf(record->key, shard_.slot_count())))
      candidates_.push_back(
          {RankOf(record->key, MetadataOf(*record)), record->key});
  }
  return EvictWorst(
      sample == rows
          ? count
          : std::min(count, candidates_.size() / kKeysPerVictim + 1));
}

// Trimming starts at a random map, and each map that it passes keeps its share
// at most.
void Evictor::TrimSlot(uint32_t slot, size_t keep,
                       std::span<const Key> spared) {
  const absl::flat_hash_set<Key> kept(spared.begin(), spared.end());
  uint64_t hash = Mix64(now_ + keep);
  for (double covered = 0;
       covered < 1 && CellIn(slot).occupancy().size > keep;) {
    const HashRange range = Gather(slot, hash);
    std::erase_if(candidates_,
                  [&](const Candidate& c) { return kept.contains(c.key); });
    const size_t share = range.ShareOf(keep);
    if (range.size <= share) candidates_.clear();
    EvictWorst(std::max(range.size - share, range.size / kKeysPerVictim));
    covered += 1 / static_cast<double>(range.parts);
    hash = range.next.value_or(0);
  }
}

void Evictor::TrimCrowded(uint32_t slot, std::span<const Key> keys) {
  const Cell cell = CellIn(slot);
  // Maps that fill together are not all trimmed by one write.
  for (size_t evicted = 0; evicted < 2 * keys.size();) {
    const std::optional<uint64_t> hash = cell.NextCrowded(keys);
    if (!hash) return;
    const size_t capacity = cell.occupancy().capacity;
    const HashRange range = Gather(slot, *hash);
    const size_t keep = range.ShareOf(capacity - capacity / kKeysPerVictim);
    evicted += EvictWorst(SaturatingSub(range.size, keep));
  }
}

// The highest rank is evicted first. Ties fall at random, or they would empty
// one end of a map and crowd the other.
uint64_t Evictor::RankOf(Key key, const RowMetadata& metadata) const {
  const uint64_t age = metadata.AgeAt(now_);
  const uint64_t rarity = kMaxCount - metadata.CountAt(now_, half_life_);
  const uint64_t order = retention_.eviction == Eviction::kLfu
                             ? rarity << 35 | age
                             : age << 16 | rarity;
  return order << 13 | key * 0x9e3779b97f4a7c15 >> 51;
}

// Adds the keys of the map that has this hash to the candidates.
HashRange Evictor::Gather(uint32_t slot, uint64_t hash) {
  entries_.clear();
  const HashRange range = CellIn(slot).ReadMapAt(hash, entries_);
  for (const auto& [key, metadata] : entries_)
    candidates_.push_back({RankOf(key, metadata), key});
  return range;
}

// Goes through the slots in a circle, at most once. Returns what part of the
// circle that was.
double Evictor::GatherAround(size_t& slot_index, uint64_t& hash,
                             size_t enough) {
  const std::vector<uint32_t> slots = shard_.own_slots();
  if (slots.empty()) return 0;
  slot_index %= slots.size();
  double covered = 0;
  for (size_t passed = 0;
       passed < slots.size() && candidates_.size() < enough;) {
    const HashRange range = Gather(slots[slot_index], hash);
    covered += 1 / static_cast<double>(range.parts);
    hash = range.next.value_or(0);
    if (range.next) continue;
    slot_index = (slot_index + 1) % slots.size();
    ++passed;
  }
  return covered / static_cast<double>(slots.size());
}

// Like GatherAround, but stops within a map at about `count` keys. The next
// sample goes on from there, so no key is passed over.
void Evictor::GatherHot(size_t& slot_index, uint64_t& hash, size_t count) {
  const std::vector<uint32_t> slots = shard_.own_slots();
  if (slots.empty()) return;
  entries_.clear();
  // A circle that starts within a slot ends in it too.
  size_t slots_left = slots.size() + (hash != 0 ? 1 : 0);
  for (size_t least_step = 1; slots_left > 0 && entries_.size() < count;) {
    slot_index %= slots.size();
    const size_t found = entries_.size();
    const std::optional<uint64_t> next =
        CellIn(slots[slot_index])
            .ReadHotFrom(hash, std::max(count - found, least_step), entries_);
    // Each step reads a whole map, so a gap in one must take few steps.
    least_step = next && entries_.size() == found ? 2 * least_step : 1;
    hash = next.value_or(0);
    if (next) continue;
    ++slot_index;
    --slots_left;
  }
  for (const auto& [key, metadata] : entries_)
    candidates_.push_back({RankOf(key, metadata), key});
}

// Evicts the worst candidates, and discards the rest. One that has since been
// written is spared.
size_t Evictor::EvictWorst(size_t count) {
  count = std::min(count, candidates_.size());
  std::vector<Key> keys(count);
  uint64_t least_rank = 0;
  if (count > 0) {
    const auto last = candidates_.begin() + static_cast<ptrdiff_t>(count - 1);
    std::ranges::nth_element(candidates_, last, std::greater(),
                             &Candidate::rank);
    std::ranges::transform(candidates_.begin(), last + 1, keys.begin(),
                           &Candidate::key);
    least_rank = last->rank;
  }
  candidates_.clear();

  // The plan also removes a key that was gathered twice, from maps that were
  // rebuilt.
  const KeyPlan plan({{{keys, 0}}}, shard_.slot_count());
  const RoutedKeys& routed = *plan.routed();
  const auto doomed = [&](Key key, const RowMetadata& metadata) {
    return RankOf(key, metadata) >= least_rank;
  };
  size_t evicted = 0;
  for (std::span<const Key> rest = routed.keys.span(); !rest.empty();) {
    const uint32_t slot = SlotOf(rest[0], shard_.slot_count());
    evicted += CellIn(slot)
                   .Evict(rest.first(routed.KeysIn(slot)), cause_, doomed,
                          reads_, shard_.journal())
                   .value_or(0);
    rest = rest.subspan(routed.KeysIn(slot));
  }
  reads_.Clear();
  return evicted;
}

}  // namespace sherwood
