#include "storage/table/block_map.h"

#include <array>
#include <utility>

#include "storage/table/inline_map.h"
#include "storage/table/narrow_map.h"

namespace sherwood {
namespace {

// An insertion adds at most 1 to the greatest distance.
constexpr uint32_t kInsertionsPerAudit = 256;

template <size_t kIndex = 0>
std::unique_ptr<BlockMap> MakeSized(size_t value_bytes, Block& block,
                                    uint64_t seed, Spread spread) {
  constexpr size_t kBytes = kValueSizes[kIndex];
  if constexpr (kIndex + 1 < std::size(kValueSizes)) {
    if (value_bytes != kBytes)
      return MakeSized<kIndex + 1>(value_bytes, block, seed, spread);
  }
  using Map = std::conditional_t<kBytes <= kWaitingBytes, NarrowMap<kBytes>,
                                 InlineMap<kBytes>>;
  return std::make_unique<Map>(std::move(block), seed, spread);
}

}  // namespace

std::unique_ptr<BlockMap> BlockMap::Make(size_t value_bytes, Block block,
                                         uint64_t seed, Spread spread) {
  return MakeSized(value_bytes, block, seed, spread);
}

BlockMap::BlockMap(Block block, size_t value_bytes, uint64_t seed,
                   Spread spread)
    : block_(std::move(block)),
      buckets_{block_.get(),
               static_cast<uint16_t>(
                   Buckets::CountIn(SizeOf(block_), BucketBytes(value_bytes))),
               static_cast<uint8_t>(BucketBytes(value_bytes)),
               static_cast<uint8_t>(value_bytes)},
      seed_(seed),
      spread_(spread),
      capacity_(static_cast<uint16_t>(static_cast<float>(buckets_.count) *
                                      kFullLoad)) {
  std::fill_n(std::fill_n(buckets_.tags(), buckets_.count, 0), Buckets::kWindow,
              Buckets::kFarTag);
}

std::byte* BlockMap::Insert(Key key, uint64_t hash) {
  if (size_ >= capacity_) return nullptr;
  if (unaudited_ == kInsertionsPerAudit) {
    if (HasDistanceOver(kCloggedDistance)) return nullptr;
    unaudited_ = 0;
  }
  ++unaudited_;
  ++size_;
  return Add(key, hash);
}

void BlockMap::Erase(Key key, uint64_t hash) {
  --size_;
  Remove(key, hash);
}

// Distances rise by at most 1 from a bucket to the next, so this sample misses
// none that is twice the limit.
bool BlockMap::HasDistanceOver(int limit) const {
  for (uint32_t at = 0; size_ > limit && at < buckets_.count; at += limit) {
    if (DistanceAt(at) > limit) return true;
  }
  return false;
}

bool BlockMap::Copy(Segment from, Segment to, int most_distance) {
  const Spread spread = to[0]->spread_;
  const uint64_t seed = to[0]->seed_;
  const uint64_t upper_half =
      to.size() > spread.count ? uint64_t{1} << (64 - spread.depth) : 0;
  const auto last = static_cast<uint32_t>(to.size() - 1);
  const auto target_of = [&](const Moved& entry) {
    return std::min(spread.MapOf(entry.hash) +
                        ((entry.hash & upper_half) != 0 ? spread.count : 0),
                    last);
  };
  // The entries move in batches, so that no branch depends on which buckets are
  // empty.
  std::array<Moved, 128> entries;
  uint32_t highest = 0;
  uint32_t finished = 0;
  for (const auto& source : from) {
    const Buckets buckets = source->buckets_;
    for (size_t at = 0; at < buckets.count;) {
      size_t count = 0;
      for (; at < buckets.count && count < entries.size(); ++at) {
        entries[count].value = buckets.Value(at);
        count += buckets.tags()[at] != 0 ? 1 : 0;
      }
      for (auto& [key, value, hash] : std::span(entries).first(count)) {
        key = Buckets::KeyOf(value);
        hash = BucketHash(key, seed);
      }
      for (size_t first = 0, end = 0; first < count; first = end) {
        const uint32_t target = target_of(entries[first]);
        while (end < count && target_of(entries[end]) == target) ++end;
        if (!to[target]->Take(std::span(entries).subspan(first, end - first),
                              most_distance))
          return false;
        highest = std::max(highest, target);
      }
    }
    // The maps below the highest get no more entries, and are still in the
    // cache.
    while (finished < highest) to[finished++]->Retag();
  }
  while (finished < to.size()) to[finished++]->Retag();
  return true;
}

bool BlockMap::Take(std::span<const Moved> entries, int most_distance) {
  if (size_ + entries.size() > capacity_) return false;
  size_ += entries.size();
  unaudited_ = kInsertionsPerAudit;
  AddAll(entries);
  return !HasDistanceOver(most_distance);
}

}  // namespace sherwood
