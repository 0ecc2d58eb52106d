#include "storage/served/served_table.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/random_id.h"
#include "core/slot_map.h"
#include "storage/table/row_finder.h"

namespace sherwood {
namespace {

// Whoever picks int8 wants the fewest bytes, and an empty bucket wastes a row's
// worth of them. So those rows are packed.
RowLayout ServedLayout(WeightCodec codec, Layout layout) {
  const auto bytes = static_cast<uint16_t>((codec.bytes() + 3) / 4 * 4);
  const bool packs = layout == Layout::kPacked || bytes > kMaxInlineRowBytes ||
                     codec.precision() == Precision::kInt8;
  return {bytes, bytes, packs ? uint16_t{0} : bytes};
}

void ForEachKeyOf(const RowMap& map, absl::FunctionRef<void(Key)> visit) {
  for (std::optional<uint64_t> hash = 0; hash;)
    hash = map.keys().VisitFrom(*hash, SIZE_MAX,
                                [&](Key key, std::byte*) { visit(key); });
}

}  // namespace

ServedTable::ServedTable(ServedStore& store, WeightCodec codec, Layout layout)
    : store_(store),
      codec_(codec),
      seed_(RandomId()),
      order_id_(RandomId()),
      account_(store.memory()) {
  maps_.reserve(store.slots());
  for (uint32_t slot = 0; slot < store.slots(); ++slot)
    maps_.emplace_back(account_, ServedLayout(codec, layout), seed_, slot);
}

ServedTable::ServedTable(std::shared_ptr<ServedTable> base)
    : store_(base->store_),
      codec_(base->codec_),
      seed_(base->seed_),
      order_id_(base->order_id_),
      base_(std::move(base)),
      erased_(store_.slots()),
      account_(store_.memory()),
      size_(base_->size()) {
  maps_.reserve(store_.slots());
  for (uint32_t slot = 0; slot < store_.slots(); ++slot)
    maps_.emplace_back(account_, base_->maps_[slot].layout(), seed_, slot);
}

ServedTable::~ServedTable() = default;

const RowMap& ServedTable::MapOf(uint32_t slot, Key key) const {
  return !base_ || maps_[slot].Find(key) || erased_[slot].contains(key)
             ? maps_[slot]
             : base_->maps_[slot];
}

bool ServedTable::IsInBase(Key key) const {
  return base_ && base_->maps_[SlotOf(key, store_.slots())].Find(key);
}

void ServedTable::Read(std::span<const ServedTable* const> tables,
                       const RoutedKeys& routed, std::span<float> rows,
                       bool* found) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  struct Answer {
    const WeightCodec* codec;
    float* weights;
    size_t index;
  };
  const auto copy_out = [found](RowSearches<Answer> hits,
                                RowSearches<Answer> misses) {
    for (const RowSearch<Answer>* hit : hits) {
      hit->note.codec->Decode(hit->row.head, hit->note.weights);
      if (found != nullptr) found[hit->note.index] = true;
    }
    for (const RowSearch<Answer>* miss : misses) {
      std::fill_n(miss->note.weights, miss->note.codec->dim(), 0);
      if (found != nullptr) found[miss->note.index] = false;
    }
  };
  RowFinder<Wanted::kWeights, Answer, decltype(copy_out)> finder(copy_out);
  // A call has few keys in each slot, so a window of slots shares a pipeline.
  // The writer holds one lock at a time, so waiting for several is safe.
  constexpr size_t kEnoughKeys = 512;
  std::array<std::shared_lock<std::shared_mutex>, 16> window;
  size_t held = 0, key = 0, first_key = 0;
  float* weights = rows.data();
  for (uint32_t slot = 0; slot < routed.slots(); ++slot) {
    if (routed.KeysIn(slot) == 0) continue;
    window[held++] =
        std::shared_lock<std::shared_mutex>(tables[0]->store_.locks_[slot]);
    for (; key < routed.starts[slot + 1].key; ++key) {
      const ServedTable& table = *tables[routed.tables[key]];
      finder.Add(table.MapOf(slot, routed.keys[key]), routed.keys[key],
                 {&table.codec_, weights, key});
      weights += table.dim();
    }
    if (held < window.size() && key - first_key < kEnoughKeys) continue;
    finder.Finish();
    while (held > 0) window[--held].unlock();
    first_key = key;
  }
  finder.Finish();
}

std::vector<Key> ServedTable::Scan(uint32_t slot, std::optional<Key> after,
                                   uint64_t last_hash, size_t limit,
                                   std::vector<float>& weights) const {
  const ReaderLock lock(store_.locks_[slot]);
  std::vector<Key> keys = KeysAfter(slot, after, last_hash, limit);
  size_t next = weights.size();
  weights.resize(next + keys.size() * dim());
  for (const Key key : keys) {
    codec_.Decode(MapOf(slot, key).Find(key).head, &weights[next]);
    next += dim();
  }
  return keys;
}

std::vector<Key> ServedTable::KeysAfter(uint32_t slot, std::optional<Key> after,
                                        uint64_t last_hash,
                                        size_t limit) const {
  const KeyMap& own = maps_[slot].keys();
  std::vector<Key> keys = own.KeysAfter(after, limit, last_hash);
  if (!base_) return keys;
  const KeyMap& base = base_->maps_[slot].keys();
  const size_t enough = std::min(limit, base.size()) + erased_[slot].size();
  for (const Key key : base.KeysAfter(after, enough, last_hash)) {
    if (&MapOf(slot, key) != &maps_[slot]) keys.push_back(key);
  }
  std::ranges::sort(keys, {}, [&](Key key) { return own.HashOf(key); });
  keys.resize(std::min(keys.size(), limit));
  return keys;
}

std::vector<Key> ServedTable::KeysIn(uint32_t slots, uint32_t slot) const {
  std::vector<Key> keys;
  for (uint32_t own = slot * store_.slots() / slots;
       own * slots < (slot + 1) * store_.slots(); ++own) {
    const ReaderLock lock(store_.locks_[own]);
    const auto add = [&](const RowMap& map) {
      ForEachKeyOf(map, [&](Key key) {
        if (SlotOf(key, slots) == slot && &MapOf(own, key) == &map)
          keys.push_back(key);
      });
    };
    add(maps_[own]);
    if (base_) add(base_->maps_[own]);
  }
  return keys;
}

template <typename Visit>
void ServedTable::ForEachRun(std::span<const Key> keys, Visit visit) {
  constexpr size_t kMostKeys = 256;
  while (!keys.empty()) {
    const uint32_t slot = SlotOf(keys[0], store_.slots());
    size_t count = 1;
    while (count < std::min(keys.size(), kMostKeys) &&
           SlotOf(keys[count], store_.slots()) == slot)
      ++count;
    const WriterLock lock(store_.locks_[slot]);
    RowMap& map = maps_[slot];
    const size_t before = map.size();
    visit(map, keys.first(count));
    size_ += map.size() - before;
    keys = keys.subspan(count);
  }
}

absl::Status ServedTable::Put(std::span<const Key> keys, const float* weights) {
  return WithRoom([&] { return TryPut(keys, weights); });
}

absl::Status ServedTable::WithRoom(absl::FunctionRef<bool()> write) {
  if (write() || (store_.Tighten() && write())) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      "there is no memory for the rows: raise --memory-limit, add shards or "
      "choose a smaller --dtype");
}

bool ServedTable::TryPut(std::span<const Key> keys, const float* weights) {
  const auto set = [&](Row row, const float* from) {
    if (!codec_.Encode(from, row.head)) ++clamped_;
  };
  std::vector<std::pair<Key, const float*>> added;
  const auto sort_out = [&](RowSearches<const float*> hits,
                            RowSearches<const float*> misses) {
    for (const auto* hit : hits) set(hit->row, hit->note);
    for (const auto* miss : misses) added.emplace_back(miss->key, miss->note);
  };
  RowFinder<Wanted::kWeights, const float*, decltype(sort_out)> finder(
      sort_out);
  const size_t ceiling = store_.memory().limits().soft_bytes;
  bool all_fit = true;
  ForEachRun(keys, [&](RowMap& map, std::span<const Key> run) {
    for (const Key key : run)
      finder.Add(map, key, std::exchange(weights, weights + dim()));
    finder.Finish();
    for (const auto& [key, from] : added) {
      const Row row = map.Insert(key, ceiling);
      if (row) set(row, from);
      if (row && IsInBase(key)) --size_;
      all_fit &= bool{row};
    }
    added.clear();
  });
  return all_fit;
}

void ServedTable::Erase(std::span<const Key> keys) {
  ForEachRun(keys, [&](RowMap& map, std::span<const Key> run) {
    for (const Key key : run) {
      map.Erase(key);
      if (IsInBase(key))
        size_ -= erased_[SlotOf(key, store_.slots())].insert(key).second;
    }
    map.NoteSurplus();
  });
}

absl::Status ServedTable::MergeIntoBase(uint32_t slot) {
  base_->clamped_ += clamped_.exchange(0);
  base_->Erase(std::vector(erased_[slot].begin(), erased_[slot].end()));
  return WithRoom([&] { return TryMerge(slot); });
}

bool ServedTable::TryMerge(uint32_t slot) {
  RowMap& own = maps_[slot];
  std::vector<Key> keys;
  ForEachKeyOf(own, [&](Key key) { keys.push_back(key); });
  // In order of hash, the new keys would crowd into the base's first maps.
  std::ranges::sort(keys);
  const size_t ceiling = store_.memory().limits().soft_bytes;
  bool all_fit = true;
  base_->ForEachRun(keys, [&](RowMap& map, std::span<const Key> run) {
    for (const Key key : run) {
      Row row = map.Find(key);
      if (!row) row = map.Insert(key, ceiling);
      all_fit &= bool{row};
      if (!row) continue;
      std::memcpy(row.head, own.Find(key).head, codec_.bytes());
      own.Erase(key);
    }
    own.NoteSurplus();
  });
  return all_fit;
}

void ServedTable::Reserve(uint32_t slot, size_t rows) {
  const WriterLock lock(store_.locks_[slot]);
  maps_[slot].Reserve(rows, store_.memory().limits().soft_bytes);
}

void ServedTable::Tighten() {
  if (!account_.TakeLoose()) return;
  for (uint32_t slot = 0; slot < store_.slots(); ++slot) {
    for (std::optional<uint64_t> hash = 0; hash;) {
      const WriterLock lock(store_.locks_[slot]);
      hash = maps_[slot].Compact(*hash);
    }
  }
}

bool ServedTable::MoveBlocks(const RowMemory::Moves& moves) {
  constexpr size_t kBytesUnderALock = 1 << 20;
  bool has_moved = false;
  for (uint32_t slot = 0; slot < store_.slots(); ++slot) {
    for (size_t left_bytes = 0; left_bytes == 0;) {
      left_bytes = kBytesUnderALock;
      const WriterLock lock(store_.locks_[slot]);
      maps_[slot].Move(moves, left_bytes);
      has_moved |= left_bytes < kBytesUnderALock;
    }
  }
  return has_moved;
}

}  // namespace sherwood
