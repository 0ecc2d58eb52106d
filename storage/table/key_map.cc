#include "storage/table/key_map.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "storage/table/row.h"

namespace sherwood {
namespace {

// A group grows at a load between these, so that groups that fill at the same
// rate do not all grow in the same batch.
constexpr double kLeastLoad = 0.82;
constexpr double kMostLoad = 0.88;
// Waiting keys are many and cheap to move, and with this none takes over 24
// bytes.
constexpr double kMoreLoadForWaiting = 0.03;
// Smaller maps fill too unevenly to be used in groups.
constexpr size_t kLeastSharedBuckets = 64;
// Growing may join two clogged runs. Past 8,192, tsl::robin_map would rehash.
constexpr int kMostDistanceInGrowth = 6 * BlockMap::kCloggedDistance;

}  // namespace

KeyMap::KeyMap(RowMemory& memory, size_t value_bytes, uint64_t seed,
               uint32_t stagger)
    : seed_(seed),
      value_bytes_(static_cast<uint8_t>(value_bytes)),
      bucket_bytes_(static_cast<uint8_t>(BlockMap::BucketBytes(value_bytes))),
      stagger_(stagger),
      memory_(&memory) {}

void KeyMap::PrefetchInsert(Key key) const {
  constexpr size_t kMostMoved = 32;
  if (size_ == 0) return;
  const uint64_t hash = HashOf(key);
  const auto [buckets, home] = HomeOf(hash);
  const uint8_t* run = buckets.tags() + home;
  const size_t most = std::min<size_t>(kMostMoved, buckets.count - home);
  const auto* empty = static_cast<const uint8_t*>(std::memchr(run, 0, most));
  const size_t touched = empty != nullptr ? empty - run + 1 : most;
  PrefetchBytes(buckets.Bucket(home), touched * bucket_bytes_);
  const Group& group = directory_[GroupOf(hash)];
  PrefetchBytes(group.maps[group.spread.MapOf(hash)].get(),
                2 * kCacheLineBytes);
}

std::byte* KeyMap::Insert(Key key, RowMemory::Purpose purpose) {
  if (directory_.empty()) directory_.resize(1);
  const uint64_t hash = HashOf(key);
  while (true) {
    const size_t index = GroupOf(hash);
    Group& group = directory_[index];
    if (group.room > 0 || (group.spread.count > 0 && memory_->is_short())) {
      if (std::byte* value =
              group.maps[group.spread.MapOf(hash)]->Insert(key, hash)) {
        --group.room;
        ++size_;
        return value;
      }
    }
    if (!Grow(index, purpose)) return nullptr;
  }
}

void KeyMap::Erase(Key key) {
  const uint64_t hash = HashOf(key);
  Group& group = directory_[GroupOf(hash)];
  group.maps[group.spread.MapOf(hash)]->Erase(key, hash);
  ++group.room;
  --size_;
}

std::vector<Key> KeyMap::KeysAfter(std::optional<Key> after,
                                   size_t limit) const {
  std::vector<Key> keys;
  if (size_ == 0) return keys;
  const auto hash_of = [&](Key key) { return HashOf(key); };
  const uint64_t start = after ? hash_of(*after) : 0;
  size_t index = GroupOf(start);
  for (size_t map = directory_[index].spread.MapOf(start);
       index < directory_.size(); ++index, map = 0) {
    for (; map < directory_[index].spread.count && keys.size() < limit; ++map) {
      directory_[index].maps[map]->ForEach([&](Key key, std::byte*) {
        if (!after || hash_of(key) > start) keys.push_back(key);
      });
    }
    if (keys.size() >= limit) break;
  }
  std::ranges::sort(keys, {}, hash_of);
  keys.resize(std::min(keys.size(), limit));
  return keys;
}

std::optional<uint64_t> KeyMap::EntriesFrom(uint64_t first, size_t limit,
                                            std::vector<Entry>& entries) const {
  if (size_ == 0) return std::nullopt;
  const Group& group = directory_[GroupOf(first)];
  BlockMap& map = *group.maps[group.spread.MapOf(first)];
  const uint64_t share =
      (UINT64_MAX >> group.spread.depth) / group.spread.count;
  uint64_t last =
      group.spread.FirstIn(group.spread.MapOf(first) + 1, first) - 1;
  if (map.size() > limit)
    last = first + std::min(last - first, share / map.size() * limit);
  map.ForEach([&](Key key, std::byte* value) {
    if (HashOf(key) - first <= last - first) entries.push_back({key, value});
  });
  return last == UINT64_MAX ? std::nullopt : std::optional(last + 1);
}

KeyMap::Stretch KeyMap::StretchAt(uint64_t hash) const {
  if (bytes_ == 0) return {};
  const Group& group = directory_[GroupOf(hash)];
  const Spread spread = group.spread;
  const uint32_t map = spread.MapOf(hash);
  const uint64_t next = spread.FirstIn(map + 1, hash);
  return {group.maps[map]->size(), size_t{spread.count} << spread.depth,
          spread.FirstIn(map, hash),
          next == 0 ? std::nullopt : std::optional(next)};
}

void KeyMap::Compact(uint64_t hash, double load) {
  if (size_ == 0) {
    directory_ = std::vector<Group>();
    bytes_ = capacity_ = depth_ = 0;
    return;
  }
  const size_t index = GroupOf(hash);
  const Group& group = directory_[index];
  const size_t old_bytes = Shape{group.spread.count, group.block_bits}.bytes();
  size_t keys = 0;
  for (size_t map = 0; map < group.spread.count; ++map)
    keys += group.maps[map]->size();
  for (Shape shape = After({}); shape.bytes() < old_bytes;
       shape = After(shape)) {
    if (static_cast<double>(keys) <=
            static_cast<double>(BucketsOf(shape)) * load &&
        Rebuild(index, shape, RowMemory::kToRepay, BlockMap::kCloggedDistance))
      return;
  }
}

void KeyMap::Reserve(size_t keys) {
  if (!directory_.empty() || keys == 0) return;
  uint8_t depth = 0;
  Shape shape = After({});
  while (static_cast<size_t>(GrowsAt(shape, 0)) < keys >> depth) {
    shape = After(shape);
    if (shape.count <= kMostMaps) continue;
    shape.count = 4;
    ++depth;
  }
  depth_ = depth;
  directory_.resize(size_t{1} << depth);
  for (size_t index = 0; index < directory_.size(); ++index) {
    auto maps = MakeMaps(shape, {depth, shape.count}, RowMemory::kToKeep);
    if (maps.empty() || memory_->is_short()) return Compact(0, 0);
    Install(index, maps, depth, shape.block_bits);
  }
  bytes_ = directory_.size() * shape.bytes();
  FindCapacity();
}

KeyMap::Shape KeyMap::After(Shape shape) const {
  if (shape.count == 0) {
    const size_t least = 2 * (size_t{bucket_bytes_} + 1) + Buckets::kWindow;
    return {1, static_cast<uint8_t>(
                   std::max<int>(RowMemory::kMinBlockBits,
                                 static_cast<int>(std::bit_width(least))))};
  }
  const auto doubled = static_cast<uint8_t>(shape.block_bits + 1);
  if ((size_t{1} << shape.block_bits) < kLeastSharedBuckets * bucket_bytes_)
    return {1, doubled};
  if (shape.count < kMostMaps)
    return {static_cast<uint8_t>(shape.count + 1), shape.block_bits};
  if (doubled <= RowMemory::kMaxBlockBits) return {4, doubled};
  return {static_cast<uint8_t>(shape.count / 2 * 2 + 2), shape.block_bits};
}

size_t KeyMap::BucketsOf(Shape shape) const {
  return Buckets::CountIn(size_t{1} << shape.block_bits, bucket_bytes_) *
         shape.count;
}

int32_t KeyMap::GrowsAt(Shape shape, size_t index) const {
  const double fraction =
      static_cast<double>(Mix64(uint64_t{stagger_} << 32 | index) >> 32) *
      0x1p-32;
  return static_cast<int32_t>(
      static_cast<double>(BucketsOf(shape)) *
      (kLeastLoad + fraction * (kMostLoad - kLeastLoad) +
       (value_bytes_ == kWaitingBytes ? kMoreLoadForWaiting : 0)));
}

// None if there is no memory.
std::vector<std::unique_ptr<BlockMap>> KeyMap::MakeMaps(
    Shape shape, Spread spread, RowMemory::Purpose purpose) {
  std::vector<std::unique_ptr<BlockMap>> maps;
  while (maps.size() < shape.count) {
    Block block = memory_->Allocate(shape.block_bits, purpose);
    if (block == nullptr) return {};
    maps.push_back(
        BlockMap::Make(value_bytes_, std::move(block), seed_, spread));
  }
  return maps;
}

// A map may get more than it can hold, and then the group grows further. With
// twice the maps, each has a part of what one had before.
bool KeyMap::Grow(size_t index, RowMemory::Purpose purpose) {
  const Group& group = directory_[index];
  Shape shape = {group.spread.count, group.block_bits};
  if (value_bytes_ == kIndexBytes && (shape.count == 4 || shape.count == 6) &&
      !memory_->is_short())
    ++shape.count;
  while (shape.count < 2 * kMostMaps) {
    shape = After(shape);
    if (Rebuild(index, shape, purpose, kMostDistanceInGrowth)) return true;
    if (purpose == RowMemory::kToKeep &&
        memory_->footprint_bytes() + shape.bytes() >
            memory_->limits().most_bytes)
      break;
  }
  return false;
}

// False, with nothing changed, if there is no memory or the keys do not fit.
bool KeyMap::Rebuild(size_t index, Shape shape, RowMemory::Purpose purpose,
                     int most_distance) {
  const Spread old_spread = directory_[index].spread;
  const Spread spread = {old_spread.depth, shape.count};
  // The halves of a split spread their hashes one bit deeper.
  const Spread half = {static_cast<uint8_t>(spread.depth + 1),
                       static_cast<uint8_t>(shape.count / 2)};
  const bool splits = shape.count > kMostMaps;
  auto maps = MakeMaps(shape, splits ? half : spread, purpose);
  if (maps.empty() ||
      !BlockMap::Copy(std::span(directory_[index].maps).first(old_spread.count),
                      maps, most_distance))
    return false;
  bytes_ += shape.bytes() -
            Shape{old_spread.count, directory_[index].block_bits}.bytes();
  if (splits) {
    Split(index, maps, shape.block_bits);
  } else {
    Install(index, maps, spread.depth, shape.block_bits);
  }
  FindCapacity();
  return true;
}

void KeyMap::Split(size_t index, std::span<std::unique_ptr<BlockMap>> maps,
                   uint8_t block_bits) {
  const auto depth = static_cast<uint8_t>(directory_[index].spread.depth + 1);
  if (depth > depth_) {
    std::vector<Group> doubled(directory_.size() * 2);
    for (size_t i = 0; i < directory_.size(); ++i) {
      doubled[2 * i + 1].spread.depth = directory_[i].spread.depth;
      doubled[2 * i] = std::move(directory_[i]);
    }
    directory_ = std::move(doubled);
    ++depth_;
    index *= 2;
  }
  Install(index, maps.first(maps.size() / 2), depth, block_bits);
  Install(index + (size_t{1} << (depth_ - depth)), maps.last(maps.size() / 2),
          depth, block_bits);
}

void KeyMap::FindCapacity() {
  size_t buckets = SIZE_MAX;
  for (const Group& group : directory_) {
    const auto [depth, count] = group.spread;
    if (count > 0)
      buckets = std::min(buckets, size_t{group.buckets} * count << depth);
  }
  capacity_ = static_cast<size_t>(static_cast<double>(buckets) * kTightLoad);
}

void KeyMap::Install(size_t index, std::span<std::unique_ptr<BlockMap>> maps,
                     uint8_t depth, uint8_t block_bits) {
  const auto count = static_cast<uint8_t>(maps.size());
  Group group = {.spread = {depth, count},
                 .block_bits = block_bits,
                 .buckets = maps[0]->buckets().count,
                 .room = GrowsAt({count, block_bits}, index)};
  for (size_t i = 0; i < count; ++i) {
    group.room -= static_cast<int32_t>(maps[i]->size());
    group.blocks[i] = maps[i]->buckets().data;
    group.maps[i] = std::move(maps[i]);
  }
  directory_[index] = std::move(group);
  for (size_t i = 1; i < size_t{1} << (depth_ - depth); ++i)
    directory_[index + i].spread.depth = depth;
}

}  // namespace sherwood
