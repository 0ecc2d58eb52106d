#include "storage/cold/cold_index.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace sherwood {
namespace {

using IndexEntries = std::vector<ColdIndex::Entry>;

IndexEntries EntriesOf(const ColdIndex& index, uint32_t from_tag = 0) {
  IndexEntries entries;
  index.VisitFrom(from_tag, [&](ColdIndex::Entry entry) {
    entries.push_back(entry);
    return true;
  });
  return entries;
}

// Hashes are spread evenly, or crowd into a few tags at either end.
TEST(ColdIndex, EqualsASetAndACaptureGetsEachEntryOnce) {
  for (const int shift : {0, 24, 28}) {
    RowMemory memory;
    const auto account = memory.AccountOf("t");
    ColdIndex index(*account);
    std::set<ColdIndex::Entry> model;
    std::mt19937_64 random(shift);
    const auto change = [&](int count, uint64_t erased_in_ten) {
      for (; count > 0; --count) {
        const uint64_t hash = random() >> shift ^ -(random() & 1);
        const auto entry =
            ColdIndex::EntryFor(hash, random() >> (32 + random() % 32));
        const auto next = model.lower_bound(entry);
        ASSERT_EQ(index.Has(entry), model.contains(entry));
        if (random() % 10 >= erased_in_ten) {
          if (model.insert(entry).second) {
            ASSERT_TRUE(index.Insert(entry));
          }
        } else if (!model.empty()) {
          index.Erase(model.extract(next != model.end() ? next : model.begin())
                          .value());
        }
      }
    };
    for (const uint64_t erased_in_ten : {1, 5, 8, 10}) {
      change(4000, erased_in_ten);
      const IndexEntries expected(model.begin(), model.end());
      ASSERT_EQ(EntriesOf(index), expected);
      ASSERT_EQ(index.size(), model.size());
      ASSERT_EQ(index.bytes(), account->used_bytes());

      IndexEntries captured;
      index.BeginCapture([&](ColdIndex::Entries some) {
        captured.insert(captured.end(), some.begin(), some.end());
      });
      for (std::optional<uint32_t> tag = 0; tag;
           tag = index.ReadCapture(*tag, captured))
        change(10, erased_in_ten);
      index.EndCapture();
      std::ranges::sort(captured);
      ASSERT_EQ(captured, expected);
    }
    EXPECT_EQ(account->used_bytes(), 0);
  }
}

TEST(ColdIndex, LoadsRunsInAnyOrderAndRefusesARepeat) {
  RowMemory memory;
  const auto account = memory.AccountOf("t");
  ColdIndex index(*account);
  std::mt19937_64 random(1);
  IndexEntries all(5000);
  for (uint32_t i = 0; i < all.size(); ++i)
    all[i] = ColdIndex::EntryFor(random(), i);
  std::ranges::sort(all);
  for (const size_t run : {3, 0, 4, 2, 1})
    ASSERT_TRUE(index.InsertAll(std::span(all).subspan(run * 1000, 1000)));
  EXPECT_FALSE(index.InsertAll({&all[77], 1}));
  EXPECT_EQ(EntriesOf(index), all);
  EXPECT_EQ(EntriesOf(index, ColdIndex::TagOf(all[4000])).size(), 1000);
}

// Each slot's positions are spread over those of 256 slots, and their garbage.
TEST(ColdIndex, TakesUnderEightBytesAKey) {
  RowMemory memory;
  const auto account = memory.AccountOf("t");
  ColdIndex index(*account);
  std::mt19937_64 random(1);
  for (size_t size = 1; size <= 60'000; ++size) {
    index.Insert(ColdIndex::EntryFor(
        random(), static_cast<uint32_t>(random() % (size * 400))));
    if (size > 1000) {
      ASSERT_LE(index.bytes(), 8 * size) << size;
    }
  }
}

}  // namespace
}  // namespace sherwood
