#include "server/eviction/evictor.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "batch/key_plan.h"

namespace sherwood {
namespace {

// One in this many of the keys that are looked at goes.
constexpr size_t kKeysPerVictim = 12;
// A table with no more keys is looked at whole, and so its order is exact.
constexpr size_t kCandidates = 4096;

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

Evictor::Swept Evictor::Sweep(uint32_t slot, uint64_t hash, Rule rule) {
  // The clock may have been ahead, and nothing must go early.
  const uint64_t max_age =
      rule.max_age_seconds == 0
          ? UINT64_MAX
          : rule.max_age_seconds * kTicksPerSecond + TableClock::kMostLeadTicks;
  const auto doomed = [&](Key, const RowMetadata& metadata) {
    return metadata.AgeAt(now_) > max_age ||
           // A count of 0 is of a row that was only assigned, or imported.
           (rule.min_count > 0 && metadata.count > 0 &&
            metadata.CountAt(now_, half_life_) < rule.min_count);
  };
  entries_.clear();
  const HashRange range =
      CellIn(slot).ReadMetadata(hash, Cell::kThatHash, entries_);
  std::vector<Key> keys;
  for (const auto& [key, metadata] : entries_) {
    if (doomed(key, metadata)) keys.push_back(key);
  }
  if (rule.only_counts) return {keys.size(), range.next};
  return {CellIn(slot).Evict(keys, cause_, doomed, shard_.journal()),
          range.next};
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
    if (now <= kCandidates) hand.hash = 0;
    const double share = GatherAround(hand.slot_index, hand.hash, kCandidates);
    const auto keep = static_cast<size_t>(static_cast<double>(target) * share);
    const size_t found = candidates_.size();
    if (now > kCandidates)
      count = std::min(count, std::max(found / kKeysPerVictim,
                                       found - std::min(found, keep)));
    left -= std::max<size_t>(EvictWorst(count), 1);
  }
}

// It starts at any map, and each that it passes keeps its share at most.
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
    evicted += EvictWorst(range.size - std::min(range.size, keep));
  }
}

// The highest goes first. Ties fall at random, or they would empty one end of a
// map and crowd the other.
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
  const HashRange range =
      CellIn(slot).ReadMetadata(hash, Cell::kMapsStart, entries_);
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

// Uses the candidates up. One that has since been written is spared.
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

  // It also removes a key that was gathered twice, from maps that were rebuilt.
  const KeyPlan plan({{{keys, 0}}}, shard_.slot_count());
  const RoutedKeys& routed = *plan.routed();
  const auto doomed = [&](Key key, const RowMetadata& metadata) {
    return RankOf(key, metadata) >= least_rank;
  };
  size_t evicted = 0;
  for (std::span<const Key> rest = routed.keys.span(); !rest.empty();) {
    const uint32_t slot = SlotOf(rest[0], shard_.slot_count());
    evicted += CellIn(slot).Evict(rest.first(routed.KeysIn(slot)), cause_,
                                  doomed, shard_.journal());
    rest = rest.subspan(routed.KeysIn(slot));
  }
  return evicted;
}

}  // namespace sherwood
