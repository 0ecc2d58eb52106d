#include "storage/table/row_map.h"

#include <cstring>
#include <deque>
#include <set>
#include <unordered_map>

#include "absl/strings/str_cat.h"
#include "storage/table/row_finder.h"
#include "tests/support/status_matchers.h"
#include "tests/support/vectors.h"

namespace sherwood {
namespace {

enum Packing : uint8_t { kInline, kPacked, kSplit };

// The state is about half of the row.
RowLayout LayoutFor(size_t row_bytes, Packing packing) {
  const auto bytes = static_cast<uint16_t>(row_bytes);
  const auto head =
      static_cast<uint16_t>(std::max<size_t>(row_bytes / 8 * 4, 8));
  return {bytes, head, std::array<uint16_t, 3>{bytes, 0, head}[packing]};
}

// A RowMap beside a plain map. A row is one 32-bit stamp, repeated.
class ModelledMap {
 public:
  ModelledMap(RowMemory& memory, size_t row_bytes, Packing packing)
      : account(memory),
        map(account, LayoutFor(row_bytes, packing), row_bytes, 0),
        words_(row_bytes / 4) {}

  bool Put(Key key, uint32_t stamp, size_t ceiling = SIZE_MAX) {
    Row row = Find(key);
    if (!row) row = map.Insert(key, ceiling);
    if (!row) return false;
    map.SetBytes(row, std::vector(words_, stamp).data());
    model[key] = stamp;
    return true;
  }

  void Erase(Key key) {
    map.Erase(key);
    model.erase(key);
  }

  bool Agrees(Key key) const {
    const Row row = Find(key);
    const auto expected = model.find(key);
    if (!row || expected == model.end()) return !row && expected == model.end();
    RowMap::Joined joined;
    return std::memcmp(map.BytesOf(row, joined).data(),
                       std::vector(words_, expected->second).data(),
                       words_ * 4) == 0;
  }

  void CheckAll() const {
    ASSERT_EQ(map.keys().size(), model.size());
    ASSERT_EQ(map.keys().KeysAfter(std::nullopt, SIZE_MAX).size(),
              model.size());
    for (const auto& [key, stamp] : model) ASSERT_TRUE(Agrees(key)) << key;
  }

  void Compact() {
    for (std::optional<uint64_t> hash = 0; hash;) hash = map.Compact(*hash);
  }

  RowMemory::Account account;
  RowMap map;
  std::unordered_map<Key, uint32_t> model;

 private:
  Row Find(Key key) const {
    Row row = {};
    FindRows<Wanted::kAll>(map, {&key, 1},
                           [&](Key, Row found) { row = found; });
    EXPECT_EQ(row.head, map.Find(key).head);
    return row;
  }

  size_t words_;
};

void RunRandomOperations(size_t row_bytes, Packing packing,
                         uint32_t operations) {
  SCOPED_TRACE(row_bytes);
  RowMemory memory;
  ModelledMap map(memory, row_bytes, packing);
  std::mt19937_64 random(row_bytes);
  for (uint32_t i = 1; i <= operations; ++i) {
    const Key key = random() % (i + 10) - 3;  // With 0, -1, -2 and -3.
    if (random() % 5 == 0) {
      map.Erase(key);
    } else {
      ASSERT_TRUE(map.Agrees(key));
      ASSERT_TRUE(map.Put(key, i));
    }
  }
  map.CheckAll();
}

TEST(RowMap, MatchesAPlainMapAtEveryInlineSize) {
  for (size_t bytes = 8; bytes <= kMaxInlineRowBytes; bytes += 4)
    RunRandomOperations(bytes, kInline, 4000);
}

TEST(RowMap, MatchesAPlainMapWhenPacked) {
  for (const size_t bytes : {12, 72, 148, 1000})
    RunRandomOperations(bytes, kPacked, 6000);
  RunRandomOperations(8 + 12 * 4096 + 4, kPacked, 100);
}

TEST(RowMap, MatchesAPlainMapWithItsStateApart) {
  for (const size_t bytes : {24, 72, 136, 144})
    RunRandomOperations(bytes, kSplit, 6000);
}

// Far enough for the directory to double several times, and to have groups of
// two depths at once.
TEST(RowMap, MatchesAPlainMapThroughSplits) {
  RunRandomOperations(kMaxInlineRowBytes, kInline, 200'000);
}

TEST(RowMap, MatchesAPlainMapThroughCompactionsAndRegrowth) {
  for (const auto& [row_bytes, packing] :
       {std::pair(8, kInline), {144, kInline}, {200, kPacked}, {136, kSplit}}) {
    RowMemory memory;
    ModelledMap map(memory, row_bytes, packing);
    std::mt19937_64 random(1);
    for (const int kept_percent : {50, 3, 0, 10}) {
      while (map.model.size() < 30'000) map.Put(random(), random());
      for (const Key key : map.map.keys().KeysAfter({}, SIZE_MAX)) {
        if (static_cast<int>(random() % 100) >= kept_percent) map.Erase(key);
      }
      map.Compact();
      map.CheckAll();
      EXPECT_EQ(map.map.bytes(), memory.used_bytes());
      EXPECT_LE(map.map.bytes(), 2 * map.model.size() * (row_bytes + 20));
    }
  }
}

TEST(RowMap, AScanSeesEachLastingKeyOnceWhileTheMapChanges) {
  RowMemory memory;
  ModelledMap map(memory, kMaxInlineRowBytes, kInline);
  for (Key key = 0; key < 6000; ++key) map.Put(key, 1);
  std::multiset<Key> seen;
  std::optional<Key> after;
  Key next = 1'000'000;
  for (Keys page; !(page = map.map.keys().KeysAfter(after, 500)).empty();
       after = page.back()) {
    seen.insert(page.begin(), page.end());
    for (int i = 0; i < 900; ++i) map.Put(next++, 1);
    for (const Key key : page) {
      if (key % 2 == 1) map.Erase(key);  // The cursor's own key may go too.
    }
  }
  ASSERT_GT(map.map.bytes(), 7 * kMostBlockBytes) << "the map did not split";
  for (Key key = 0; key < 6000; ++key) ASSERT_EQ(seen.count(key), 1) << key;
}

// As the pages of a scan are: all in a narrow range of hashes.
Keys CollidingKeys(const KeyMap& map, size_t count, uint64_t first_hash) {
  Keys keys;
  for (Key key = 0; keys.size() < count; ++key) {
    if (map.HashOf(key) - first_hash < UINT64_MAX / 64) keys.push_back(key);
  }
  std::ranges::sort(keys, {}, [&](Key key) { return map.HashOf(key); });
  return keys;
}

uint32_t FarthestFromHome(const KeyMap& map, const Keys& keys) {
  uint32_t farthest = 0;
  for (const Key key : keys) {
    const auto [buckets, home] = map.HomeOf(map.HashOf(key));
    const size_t at = (map.Find(key) - buckets.data) / buckets.bucket_bytes;
    farthest = std::max<uint32_t>(farthest,
                                  (at + buckets.count - home) % buckets.count);
  }
  return farthest;
}

TEST(RowMap, KeysThatCollideGetRoomAndStayNearHome) {
  for (const auto& [row_bytes, packing] :
       {std::pair(8, kInline), {12, kInline}, {144, kInline}, {12, kPacked}}) {
    for (const bool backwards : {false, true}) {
      RowMemory memory;
      ModelledMap map(memory, row_bytes, packing);
      // Across the middle, or the end, of the hashes.
      Keys keys =
          CollidingKeys(map.map.keys(), 10'000,
                        (backwards ? 0 : uint64_t{1} << 63) - UINT64_MAX / 200);
      if (backwards) std::ranges::reverse(keys);
      for (const Key key : keys) ASSERT_TRUE(map.Put(key, key));
      map.Compact();
      map.CheckAll();
      EXPECT_LT(FarthestFromHome(map.map.keys(), keys),
                3 * BlockMap::kCloggedDistance);
      for (const Key key : keys) map.Erase(key);
      map.CheckAll();
    }
  }
}

TEST(RowFinder, FindsTheKeysOfManyMapsAtOnce) {
  RowMemory memory;
  std::mt19937_64 random(1);
  std::deque<ModelledMap> maps;
  std::vector<std::pair<const RowMap*, Key>> wanted;
  for (int i = 0; i < 60; ++i) {
    ModelledMap& map = maps.emplace_back(memory, 16 + random() % 30 * 4,
                                         Packing(random() % 3));
    for (size_t left = random() % 4 * 500; left > 0; --left)
      map.Put(random() % 3000, 1);
    for (const Key key :
         Range(random() % 2 == 0 ? random() % 3 : random() % 300,
               random() % 2000))
      wanted.emplace_back(&map.map, key);
  }
  std::vector<int> visits(wanted.size());
  const auto check = [&](RowSearches<size_t> hits, RowSearches<size_t> misses) {
    for (const RowSearch<size_t>* hit : hits) {
      const Row row = wanted[hit->note].first->Find(wanted[hit->note].second);
      EXPECT_TRUE(row && hit->row.head == row.head &&
                  hit->row.state == row.state);
      ++visits[hit->note];
    }
    for (const RowSearch<size_t>* miss : misses) {
      EXPECT_FALSE(wanted[miss->note].first->Find(wanted[miss->note].second));
      ++visits[miss->note];
    }
  };
  RowFinder<Wanted::kAll, size_t, decltype(check)> finder(check);
  for (size_t i = 0; i < wanted.size(); ++i)
    finder.Add(*wanted[i].first, wanted[i].second, i);
  finder.Finish();
  EXPECT_EQ(visits, std::vector(wanted.size(), 1));
}

TEST(RowMap, WithoutMemoryItTurnsNewKeysAwayAndKeepsTheRest) {
  constexpr size_t kCeiling = 2 << 20;
  for (const Packing packing : {kInline, kPacked, kSplit}) {
    RowMemory memory;
    ModelledMap map(memory, 136, packing);
    Key key = 0;
    while (map.Put(key, 1, kCeiling)) ++key;
    EXPECT_LE(memory.used_bytes(), kCeiling);
    EXPECT_GT(memory.used_bytes(), kCeiling * 8 / 10);
    map.CheckAll();
    for (Key old = 0; old < 500; ++old) map.Erase(old);
    EXPECT_TRUE(map.Put(0, 2, kCeiling)) << "erased rows were not reused";
  }
}

// A restore's check and a recovery count on this.
TEST(RowMap, TheNumberOfKeysDecidesItsSizeWhateverTheSeed) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 24; ++round) {
    const size_t row_bytes = 16 + random() % 33 * 4;
    const size_t keys = 1 + random() % (size_t{2} << random() % 16);
    const RowLayout layout = LayoutFor(row_bytes, Packing(round % 3));
    SCOPED_TRACE(absl::StrCat(keys, " keys of ", row_bytes));
    RowMemory memory;
    memory.SetShortElsewhere(true);  // So no map grows before it must.
    RowMemory::Account account(memory);
    RowMap grown(account, layout, random(), 0),
        reserved(account, layout, random(), 1);
    const size_t foreseen = grown.GrowthFor(keys);
    reserved.Reserve(keys, SIZE_MAX);
    for (Key key = 0; key < keys; ++key) {
      grown.Insert(key);
      reserved.Insert(key);
    }
    EXPECT_EQ(reserved.bytes(), foreseen);
    for (std::optional<uint64_t> hash = 0; hash;) hash = grown.Compact(*hash);
    EXPECT_EQ(grown.bytes(), foreseen);
  }
}

TEST(RowMemory, BlocksNeverOverlapAndFreedPagesGoBack) {
  RowMemory memory;
  RowMemory::Account account(memory);
  std::mt19937_64 random(1);
  std::vector<Block> blocks(2000);
  for (int i = 0; i < 6000; ++i) {
    const size_t at = random() % blocks.size();
    Block& block = blocks[at];
    if (block) {
      ASSERT_EQ(block.get()[0], static_cast<std::byte>(at));
      ASSERT_EQ(block.get()[SizeOf(block) - 1], static_cast<std::byte>(at));
    }
    const size_t bytes = (4 + random() % 4) * 64 << random() % 9;
    block = std::move(account.Allocate({1, bytes, 0}, SIZE_MAX).at(0));
    std::memset(block.get(), static_cast<int>(at), SizeOf(block));
  }
  EXPECT_GT(memory.footprint_bytes(), 16 << 20);
  blocks.clear();
  memory.Trim();
  EXPECT_EQ(memory.footprint_bytes(), 0);
}

// A follower's rows have no metadata, so they can be this narrow.
TEST(PackedRows, RowsOfFourBytesKeepTheirPlacesInTheLargestBlocks) {
  RowMemory memory;
  RowMemory::Account account(memory);
  PackedRows rows(account, sizeof(uint32_t));
  std::vector<uint32_t> indices(700'000);
  for (uint32_t i = 0; i < indices.size(); ++i) {
    indices[i] = rows.Add(SIZE_MAX).value_or(0);
    ASSERT_LT(i, rows.capacity());
    std::memcpy(rows.At(indices[i]), &i, sizeof(i));
  }
  for (uint32_t i = 0; i < indices.size(); ++i)
    ASSERT_EQ(std::memcmp(rows.At(indices[i]), &i, sizeof(i)), 0) << i;
}

TEST(RowMemory, AClaimKeepsMemoryForItsAccountAlone) {
  constexpr size_t kCeiling = 4 * kMostBlockBytes;
  RowMemory memory;
  const auto restored = memory.AccountOf("restored");
  RowMemory::Account other(memory);
  {
    const RowMemory::Claim claim(restored, 3 * kMostBlockBytes);
    EXPECT_TRUE(other.Allocate({2, kMostBlockBytes, 0}, kCeiling).empty());
    const auto one = other.Allocate({1, kMostBlockBytes, 0}, kCeiling);
    EXPECT_EQ(one.size(), 1);
    EXPECT_EQ(restored->Allocate({3, kMostBlockBytes, 0}, kCeiling).size(), 3);
  }
  EXPECT_EQ(other.Allocate({4, kMostBlockBytes, 0}, kCeiling).size(), 4);
}

}  // namespace
}  // namespace sherwood
