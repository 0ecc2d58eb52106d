#include "storage/table/key_map.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "storage/table/row.h"

namespace sherwood {
namespace {

// A segment must grow at this load. One that has several maps has over 1,000
// buckets in each, so that none is then likely to be full.
constexpr double kMostLoad = 0.885;
// While memory is roomy, it grows at a load between these.
constexpr double kLeastEarlyLoad = 0.82;
constexpr double kMostEarlyLoad = 0.88;
// Waiting keys are many and cheap to move.
constexpr double kMoreLoadForWaiting = 0.03;

// What a map takes on the heap, with its part of the directory.
constexpr uint16_t kMapOverheadBytes = 320;
constexpr size_t kLeastSplitBytes = 4 * kMostBlockBytes;
constexpr size_t kMostSegmentBytes = 7 * kMostBlockBytes;
// Growing may join two clogged runs. Past 8,192, tsl::robin_map would rehash.
constexpr int kMostDistanceInGrowth = 6 * BlockMap::kCloggedDistance;

size_t MapsIn(size_t segment_bytes) {
  const size_t maps = (segment_bytes + kMostBlockBytes - 1) / kMostBlockBytes;
  return maps == 3 ? 4 : maps;  // No size of block is a third of another.
}

size_t CostOf(size_t segment_bytes) {
  return segment_bytes + MapsIn(segment_bytes) * kMapOverheadBytes;
}

}  // namespace

KeyMap::KeyMap(RowMemory::Account& account, size_t value_bytes, bool is_light,
               uint64_t seed, uint32_t stagger)
    : seed_(seed),
      value_bytes_(static_cast<uint8_t>(value_bytes)),
      bucket_bytes_(static_cast<uint8_t>(BlockMap::BucketBytes(value_bytes))),
      is_light_(is_light),
      stagger_(stagger),
      account_(&account) {}

void KeyMap::PrefetchInsert(Key key) const {
  if (size_ == 0) return;
  const uint64_t hash = HashOf(key);
  const auto [buckets, home] = HomeOf(hash);
  PrefetchBytes(buckets.Bucket(home),
                (buckets.RunFrom(home) + 1) * bucket_bytes_);
  const Segment& segment = directory_[SegmentOf(hash)];
  PrefetchBytes(segment.maps[segment.spread.MapOf(hash)].get(),
                2 * kCacheLineBytes);
}

std::byte* KeyMap::Insert(Key key, size_t ceiling) {
  if (directory_.empty()) directory_.resize(1);
  while (size_ >= capacity_) {
    if (Grow(tightest_, ceiling)) continue;
    if (bytes_ == 0) Clear();
    return nullptr;
  }
  const uint64_t hash = HashOf(key);
  if (const RowMemory& memory = account_->memory();
      size_ >= directory_[SegmentOf(hash)].grows_at && memory.is_roomy())
    Grow(SegmentOf(hash), std::min(ceiling, memory.limits().soft_bytes),
         /*is_early=*/true);
  while (true) {
    const Segment& segment = directory_[SegmentOf(hash)];
    if (std::byte* value =
            segment.maps[segment.spread.MapOf(hash)]->Insert(key, hash)) {
      ++size_;
      return value;
    }
    if (!Grow(SegmentOf(hash), ceiling)) return nullptr;
  }
}

void KeyMap::Erase(Key key) {
  const uint64_t hash = HashOf(key);
  Segment& segment = directory_[SegmentOf(hash)];
  segment.maps[segment.spread.MapOf(hash)]->Erase(key, hash);
  if (--size_ > shrinks_at_) return;
  account_->NoteLoose();
  // Keys that collide may not fit a smaller segment, so it asks again only
  // later.
  shrinks_at_ = size_ * 15 / 16;
}

std::vector<Key> KeyMap::KeysAfter(std::optional<Key> after, size_t limit,
                                   uint64_t last_hash) const {
  std::vector<Key> keys;
  if (size_ == 0) return keys;
  const auto hash_of = [&](Key key) { return HashOf(key); };
  const uint64_t start = after ? hash_of(*after) : 0;
  bool is_past = false;
  const auto wants_more = [&] { return keys.size() < limit && !is_past; };
  size_t index = SegmentOf(start);
  for (size_t map = directory_[index].spread.MapOf(start);
       index < directory_.size() && wants_more(); ++index, map = 0) {
    for (; map < directory_[index].spread.count && wants_more(); ++map) {
      directory_[index].maps[map]->ForEach([&](Key key, std::byte*) {
        const uint64_t hash = hash_of(key);
        if (hash > last_hash) {
          is_past = true;
        } else if (!after || hash > start) {
          keys.push_back(key);
        }
      });
    }
  }
  if (keys.size() > limit) {
    std::ranges::nth_element(keys, keys.begin() + static_cast<ptrdiff_t>(limit),
                             {}, hash_of);
    keys.resize(limit);
  }
  std::ranges::sort(keys, {}, hash_of);
  return keys;
}

std::optional<uint64_t> KeyMap::VisitFrom(
    uint64_t first, size_t limit,
    absl::FunctionRef<void(Key, std::byte*)> visit) const {
  const uint64_t last = StepEnd(first, limit);
  VisitStep(first, last, visit);
  return HashAfter(last);
}

uint64_t KeyMap::StepEnd(uint64_t first, size_t limit) const {
  if (size_ == 0) return UINT64_MAX;
  const Segment& segment = directory_[SegmentOf(first)];
  const uint32_t map = segment.spread.MapOf(first);
  const size_t size = segment.maps[map]->size();
  const uint64_t share =
      (UINT64_MAX >> segment.spread.depth) / segment.spread.count;
  const uint64_t last = segment.spread.FirstIn(map + 1, first) - 1;
  return size > limit ? first + std::min(last - first, share / size * limit)
                      : last;
}

void KeyMap::VisitStep(uint64_t first, uint64_t last,
                       absl::FunctionRef<void(Key, std::byte*)> visit) const {
  if (size_ == 0) return;
  const Segment& segment = directory_[SegmentOf(first)];
  segment.maps[segment.spread.MapOf(first)]->ForEach(
      [&](Key key, std::byte* value) {
        if (HashOf(key) - first <= last - first) visit(key, value);
      });
}

HashRange KeyMap::RangeAt(uint64_t hash) const {
  if (bytes_ == 0) return {};
  const Segment& segment = directory_[SegmentOf(hash)];
  const Spread spread = segment.spread;
  const uint32_t map = spread.MapOf(hash);
  const uint64_t next = spread.FirstIn(map + 1, hash);
  return {segment.maps[map]->size(), size_t{spread.count} << spread.depth,
          spread.FirstIn(map, hash),
          next == 0 ? std::nullopt : std::optional(next)};
}

void KeyMap::Reserve(size_t keys, size_t ceiling) {
  if (!directory_.empty() || keys == 0) return;
  while (CapacityOf(kMostSegmentBytes, {UINT64_MAX, depth_}) < keys) ++depth_;
  directory_.resize(size_t{1} << depth_);
  for (size_t index = 0; index < directory_.size(); ++index) {
    const size_t bytes = BytesFor(keys, 0, {PrefixOf(index).first, depth_});
    auto maps = MakeMaps(bytes, {depth_, static_cast<uint8_t>(MapsIn(bytes))},
                         0, ceiling);
    if (maps.empty()) return Clear();
    Install(index, maps, depth_);
  }
  FindBounds();
}

void KeyMap::Compact(uint64_t hash) {
  if (size_ == 0) return Clear();
  const size_t index = SegmentOf(hash);
  const size_t old_bytes = directory_[index].bytes;
  if (CapacityOf(SizeBelow(old_bytes), PrefixOf(index)) < size_) return;
  for (size_t bytes = BytesFor(size_, 0, PrefixOf(index)); bytes < old_bytes;
       bytes = SizeAbove(bytes)) {
    if (Rebuild(index, bytes, SIZE_MAX, BlockMap::kCloggedDistance)) return;
  }
}

void KeyMap::Move(const RowMemory::Moves& moves, size_t& left_bytes) {
  for (Segment& segment : directory_) {
    for (size_t i = 0; i < segment.spread.count && left_bytes > 0; ++i) {
      const Block& old = segment.maps[i]->block();
      Block block =
          moves.Has(old) ? account_->AllocateLower(old, moves) : Block();
      if (block == nullptr) continue;
      const size_t bytes = SizeOf(block);
      auto map =
          BlockMap::Make(value_bytes_, std::move(block), seed_, segment.spread);
      if (!BlockMap::Copy({&segment.maps[i], 1}, {&map, 1},
                          kMostDistanceInGrowth))
        continue;
      left_bytes -= std::min(left_bytes, bytes);
      segment.blocks[i] = map->buckets().data;
      segment.maps[i] = std::move(map);
    }
  }
}

size_t KeyMap::GrowthFor(size_t keys) const {
  if (keys <= capacity_) return 0;
  size_t cost = bytes_ == 0 ? CostFor(keys, 0, {}) : 0;
  ForSegments([&](size_t index) {
    cost += CostFor(keys, directory_[index].bytes, PrefixOf(index));
  });
  return cost - bytes_;
}

KeyMap::Prefix KeyMap::PrefixOf(size_t index) const {
  return {uint64_t{index} << 1 << (63 - depth_),
          directory_[index].spread.depth};
}

template <typename Visit>
void KeyMap::ForSegments(Visit visit) const {
  for (size_t index = 0; index < directory_.size(); ++index) {
    if (directory_[index].bytes > 0) visit(index);
  }
}

// The size of the whole map at which this segment has that load.
size_t KeyMap::KeysAt(double load, size_t segment_bytes, Prefix prefix) const {
  if (segment_bytes < kLeastBlockBytes) return 0;
  if (value_bytes_ == kWaitingBytes) load += kMoreLoadForWaiting;
  const size_t buckets =
      Buckets::CountIn(segment_bytes << prefix.depth, bucket_bytes_);
  return static_cast<size_t>(load * static_cast<double>(buckets));
}

// Each segment's capacity is one key lower than the previous one's, so that an
// insertion rebuilds only one segment.
size_t KeyMap::CapacityOf(size_t segment_bytes, Prefix prefix) const {
  const auto segments =
      static_cast<uint32_t>((segment_bytes << prefix.depth) / kLeastSplitBytes);
  return KeysAt(kMostLoad, segment_bytes, prefix) -
         ScaleHash(prefix.first, segments);
}

// The least size of a segment, from `least_bytes` on, that lets the whole map
// hold so many keys. It is past kMostSegmentBytes if the segment must split.
size_t KeyMap::BytesFor(size_t keys, size_t least_bytes, Prefix prefix) const {
  const size_t too_few = std::bit_floor(keys * bucket_bytes_ >> prefix.depth);
  size_t bytes = std::max(
      {least_bytes, kLeastBlockBytes, std::min(too_few, kLeastSplitBytes)});
  while (bytes <= kMostSegmentBytes && CapacityOf(bytes, prefix) < keys)
    bytes = SizeAbove(bytes);
  return bytes;
}

size_t KeyMap::CostFor(size_t keys, size_t least_bytes, Prefix prefix) const {
  const size_t bytes = BytesFor(keys, least_bytes, prefix);
  if (bytes <= kMostSegmentBytes) return CostOf(bytes);
  return CostFor(keys, kLeastSplitBytes, prefix.Half(0)) +
         CostFor(keys, kLeastSplitBytes, prefix.Half(1));
}

// A map may get more than it can hold, and then the segment grows further. With
// twice the maps, each has a part of what one had before.
bool KeyMap::Grow(size_t index, size_t ceiling, bool is_early) {
  const size_t old_bytes = directory_[index].bytes;
  const Prefix prefix = PrefixOf(index);
  size_t bytes = SizeAbove(old_bytes);
  if (is_early && is_light_ && bytes / (std::bit_floor(bytes) / 4) % 2 == 1)
    bytes = SizeAbove(bytes);
  for (bytes = BytesFor(size_ + 1, bytes, prefix);
       bytes <= 2 * kMostSegmentBytes; bytes = SizeAbove(bytes)) {
    if (Rebuild(index, bytes, ceiling, kMostDistanceInGrowth)) {
      if (size_ < shrinks_at_) account_->NoteLoose();
      return true;
    }
  }
  return false;
}

// Returns false, with nothing changed, if there is no memory or the keys do not
// fit.
bool KeyMap::Rebuild(size_t index, size_t bytes, size_t ceiling,
                     int most_distance) {
  const Segment& old = directory_[index];
  // The halves of a split spread their hashes one bit deeper.
  const int splits = bytes > kMostSegmentBytes ? 1 : 0;
  const Spread spread = {static_cast<uint8_t>(old.spread.depth + splits),
                         static_cast<uint8_t>(MapsIn(bytes) >> splits)};
  auto maps = MakeMaps(bytes, spread, CostOf(old.bytes), ceiling);
  if (maps.empty() ||
      !BlockMap::Copy(std::span(old.maps).first(old.spread.count), maps,
                      most_distance))
    return false;
  bytes_ -= CostOf(old.bytes);
  if (splits == 1) {
    Split(index, maps);
  } else {
    Install(index, maps, spread.depth);
  }
  FindBounds();
  return true;
}

// Returns no maps if there is no memory.
std::vector<std::unique_ptr<BlockMap>> KeyMap::MakeMaps(size_t bytes,
                                                        Spread spread,
                                                        size_t freed_bytes,
                                                        size_t ceiling) {
  const size_t count = MapsIn(bytes);
  std::vector<std::unique_ptr<BlockMap>> maps;
  for (Block& block : account_->Allocate(
           {count, bytes / count, kMapOverheadBytes, freed_bytes}, ceiling))
    maps.push_back(
        BlockMap::Make(value_bytes_, std::move(block), seed_, spread));
  return maps;
}

void KeyMap::Split(size_t index, std::span<std::unique_ptr<BlockMap>> maps) {
  const auto depth = static_cast<uint8_t>(directory_[index].spread.depth + 1);
  if (depth > depth_) {
    std::vector<Segment> doubled(directory_.size() * 2);
    for (size_t i = 0; i < directory_.size(); ++i) {
      doubled[2 * i + 1].spread.depth = directory_[i].spread.depth;
      doubled[2 * i] = std::move(directory_[i]);
    }
    directory_ = std::move(doubled);
    ++depth_;
    index *= 2;
  }
  Install(index, maps.first(maps.size() / 2), depth);
  Install(index + (size_t{1} << (depth_ - depth)), maps.last(maps.size() / 2),
          depth);
}

void KeyMap::Install(size_t index, std::span<std::unique_ptr<BlockMap>> maps,
                     uint8_t depth) {
  const size_t bytes = maps.size() * SizeOf(maps[0]->block());
  const double fraction =
      static_cast<double>(Mix64(uint64_t{stagger_} << 32 | index) >> 32) *
      0x1p-32;
  Segment segment = {
      .spread = {depth, static_cast<uint8_t>(maps.size())},
      .buckets = maps[0]->buckets().count,
      .bytes = static_cast<uint32_t>(bytes),
      .grows_at = KeysAt(std::lerp(kLeastEarlyLoad, kMostEarlyLoad, fraction),
                         bytes, {0, depth})};
  for (size_t i = 0; i < maps.size(); ++i) {
    segment.blocks[i] = maps[i]->buckets().data;
    segment.maps[i] = std::move(maps[i]);
  }
  directory_[index] = std::move(segment);
  for (size_t i = 1; i < size_t{1} << (depth_ - depth); ++i)
    directory_[index + i].spread.depth = depth;
  bytes_ += CostOf(bytes);
}

void KeyMap::FindBounds() {
  // Segments are compared by the bytes that the whole map would have, if all
  // segments were like one.
  const auto scale_of = [&](size_t index) {
    return size_t{directory_[index].bytes} << directory_[index].spread.depth;
  };
  size_t tightest = 0, loosest = 0;
  ForSegments([&](size_t index) {
    if (scale_of(index) <= scale_of(tightest)) tightest = index;
    if (scale_of(index) > scale_of(loosest)) loosest = index;
  });
  tightest_ = static_cast<uint32_t>(tightest);
  capacity_ = CapacityOf(directory_[tightest].bytes, PrefixOf(tightest));
  shrinks_at_ =
      CapacityOf(SizeBelow(directory_[loosest].bytes), PrefixOf(loosest));
}

void KeyMap::Clear() {
  directory_ = std::vector<Segment>();
  bytes_ = capacity_ = shrinks_at_ = tightest_ = depth_ = 0;
}

}  // namespace sherwood
