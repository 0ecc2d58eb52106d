#include "sherwood/frozen_table.h"

#include <sys/stat.h>

#include <map>

#include "frozen/pilots.h"
#include "frozen/writer.h"
#include "tests/support/scratch_files.h"
#include "tests/support/status_matchers.h"
#include "tests/support/threads.h"
#include "tests/support/vectors.h"

namespace sherwood::frozen {
namespace {

class Frozen : public testing::Test {
 protected:
  using Rows = std::map<Key, Floats>;

  // Makes a table of random rows, which has the least and the greatest keys.
  FrozenTable Make(size_t count, const WeightCodec& codec,
                   size_t partition_bytes = 1 << 20) {
    codec_ = codec;
    rows_.clear();
    keys_.clear();
    while (keys_.size() < count) {
      keys_.push_back(keys_.size() < 2 ? 0 - keys_.size() : random_());
      rows_[keys_.back()] = RandomFloats(random_, codec.dim());
    }
    return Must(FrozenTable::Open(Write("t", partition_bytes)));
  }

  std::string Write(const std::string& name, size_t partition_bytes) {
    std::filesystem::remove(files_.Path(name));
    Writer writer(files_.Path(name), "items", codec_, partition_bytes);
    for (const Key key : keys_) Must(writer.Append({&key, 1}, rows_[key]));
    uint64_t left = 0;
    Must(writer.Finish(
        [&](uint64_t done, uint64_t total) { left = total - done; }));
    EXPECT_EQ(left, 0);
    return files_.Path(name);
  }

  Floats Expected(const Keys& keys) const {
    Floats weights(keys.size() * codec_.dim());
    std::vector<std::byte> row(codec_.bytes());
    for (size_t i = 0; i < keys.size(); ++i) {
      if (!rows_.contains(keys[i])) continue;
      codec_.Encode(rows_.at(keys[i]).data(), row.data());
      codec_.Decode(row.data(), &weights[i * codec_.dim()]);
    }
    return weights;
  }

  static absl::StatusOr<Floats> LookUp(const FrozenTable& table,
                                       const Keys& keys) {
    Floats weights(keys.size() * table.dim(), 7);
    RETURN_IF_ERROR(table.Lookup(keys, weights));
    return weights;
  }

  static absl::StatusOr<Rows> ReadAll(const FrozenTable& table) {
    Rows rows;
    Keys keys(7);
    Floats weights(keys.size() * table.dim());
    FrozenTable::Cursor cursor;
    for (size_t count = keys.size(); count == keys.size();) {
      ASSIGN_OR_RETURN(count, table.Read(cursor, keys, weights));
      for (size_t i = 0; i < count; ++i) {
        const float* row = &weights[i * table.dim()];
        EXPECT_TRUE(rows.try_emplace(keys[i], row, row + table.dim()).second);
      }
    }
    return rows;
  }

  void ExpectWhole(const FrozenTable& table) {
    // Empty slots hold small keys.
    Keys keys = Range(100);
    keys.insert(keys.end(), keys_.begin(), keys_.end());
    std::ranges::shuffle(keys, random_);
    const auto found = std::make_unique<bool[]>(keys.size());
    Floats weights(keys.size() * table.dim(), 7);
    Must(table.Lookup(keys, weights, {.found = {found.get(), keys.size()}}));
    EXPECT_EQ(weights, Expected(keys));
    for (size_t i = 0; i < keys.size(); ++i)
      ASSERT_EQ(found[i], rows_.contains(keys[i])) << keys[i];

    const Rows rows = Must(ReadAll(table));
    EXPECT_EQ(rows.size(), rows_.size());
    EXPECT_EQ(table.rows(), rows_.size());
    for (const Key key : keys_) ASSERT_EQ(rows.at(key), Expected({key}));
    Must(table.Verify());
  }

  // Every call on a spoiled copy is right or fails, and some call fails.
  void ExpectCaught(const std::string& bytes, const Floats& expected) {
    const auto table = FrozenTable::Open(files_.Write("spoiled", bytes));
    if (!table.ok()) return;
    for (int time = 0; time < 2; ++time) {
      if (const auto weights = LookUp(*table, keys_); weights.ok()) {
        ASSERT_EQ(*weights, expected);
      } else {
        EXPECT_FAILS(weights, kDataLoss, "spoiled: it is damaged near byte");
      }
      EXPECT_FAILS(table->Verify(), kDataLoss, "damaged");
    }
    if (const auto rows = ReadAll(*table); rows.ok()) {
      ASSERT_EQ(*rows, rows_);
    }
  }

  ScratchFiles files_;
  std::mt19937_64 random_{1};
  WeightCodec codec_ = {Precision::kFloat32, 1};
  Keys keys_;
  Rows rows_;
};

TEST_F(Frozen, HoldsEachPrecisionAndWidth) {
  for (size_t i = 0; i < kPrecisionNames.size(); ++i) {
    for (const uint32_t dim : {1U, 7U, 64U, kMaxDim}) {
      const WeightCodec codec(static_cast<Precision>(i), dim);
      const FrozenTable table = Make(dim == kMaxDim ? 5 : 600, codec);
      EXPECT_EQ(table.name(), "items");
      EXPECT_EQ(WeightCodec(table.precision(), table.dim()), codec);
      ExpectWhole(table);
    }
  }
}

TEST_F(Frozen, HoldsAnyNumberOfRows) {
  for (const size_t count : {0, 1, 2, 3, 40, 412, 413, 924, 20'000})
    ExpectWhole(Make(count, {Precision::kFloat32, 1}));
}

TEST_F(Frozen, SortsInSeveralPassesAndLeavesNoScratchFiles) {
  ExpectWhole(Make(500, {Precision::kFloat16, 2}, /*partition_bytes=*/16));
  EXPECT_THAT(files_.Names(), testing::ElementsAre("t"));
}

TEST_F(Frozen, TheSameRowsGiveTheSameBytes) {
  Make(3000, {Precision::kInt8, 3}, 4096);
  std::ranges::shuffle(keys_, random_);
  Write("again", 4096);
  EXPECT_TRUE(files_.Read("t") == files_.Read("again"));
}

TEST(FrozenFormat, BillionsOfInt8RowsOfDim64TakeUnder85BytesEach) {
  constexpr uint64_t kRows = 10'000'000'000;
  const Geometry geometry({.rows = kRows,
                           .dim = 64,
                           .precision = static_cast<uint32_t>(Precision::kInt8),
                           .partition_bits = 16,
                           .buckets = BucketsFor(kRows >> 16)});
  EXPECT_EQ(geometry.file_bytes / kRows, 82);
  EXPECT_EQ(geometry.PilotOffset(~uint64_t{0}) + sizeof(Pilot),
            geometry.partitions_offset);
}

TEST(FrozenFormat, ABucketThatNoPilotFitsIsReported) {
  const Geometry geometry({.dim = 1, .partition_bits = 1, .buckets = 1});
  EXPECT_FALSE(FindPilots(geometry, {.slots = 2}, Range(3)).has_value());
}

TEST_F(Frozen, ManyThreadsShareTheFirstChecks) {
  const FrozenTable table = Make(5000, {Precision::kBfloat16, 16});
  const Floats expected = Expected(keys_);
  OnThreads(
      4, [&, table](int) { EXPECT_EQ(Must(LookUp(table, keys_)), expected); });
}

TEST_F(Frozen, AnyFlippedBitIsCaught) {
  Make(20, {Precision::kFloat32, 1});
  const std::string bytes = files_.Read("t");
  const Floats expected = Expected(keys_);
  for (size_t at = 0; at < bytes.size(); ++at) {
    std::string spoiled = bytes;
    spoiled[at] = static_cast<char>(spoiled[at] ^ 1 << random_() % 8);
    ExpectCaught(spoiled, expected);
  }
}

TEST_F(Frozen, DamageToAnyPageIsCaught) {
  // Pilots fill pages of their own, or rows span several.
  for (const auto& [count, dim] : {std::pair(300, 1), std::pair(3, 4000)}) {
    Make(count, {Precision::kFloat32, static_cast<uint32_t>(dim)}, dim * 16);
    const std::string bytes = files_.Read("t");
    const Floats expected = Expected(keys_);
    for (size_t page = 0; page < bytes.size(); page += kPageBytes) {
      const size_t size = std::min(kPageBytes, bytes.size() - page);
      std::string spoiled = bytes;
      spoiled[page + random_() % size] ^= 1;
      ExpectCaught(spoiled, expected);
      std::ranges::generate_n(&spoiled[page], static_cast<int>(size),
                              std::ref(random_));
      ExpectCaught(spoiled, expected);
    }
  }
}

TEST_F(Frozen, PagesOfAnotherExportAreCaught) {
  Make(1000, {Precision::kFloat32, 2});
  const std::string older = files_.Read("t");
  for (auto& [key, row] : rows_) row[0] += 1;
  Write("t", 1 << 20);
  ExpectCaught(
      files_.Read("t").substr(0, kPageBytes) + older.substr(kPageBytes),
      Expected(keys_));
}

TEST_F(Frozen, OpeningNamesWhatIsWrong) {
  Make(10, {Precision::kInt8, 4});
  const std::string bytes = files_.Read("t");
  const auto open = [&](const std::string& text) {
    return FrozenTable::Open(files_.Write("bad", text));
  };
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_FAILS(open(bytes.substr(0, size)), kDataLoss,
                 "bad: it is cut short");
  EXPECT_FAILS(open(bytes + "\n"), kDataLoss, "too long");
  EXPECT_FAILS(open("key,v0\n"), kInvalidArgument, "not a frozen table");
  EXPECT_FAILS(FrozenTable::Open(files_.Path("none")), kNotFound,
               "none: cannot open");
  EXPECT_FAILS(FrozenTable::Open(files_.folder()), kInvalidArgument,
               "not a regular file");
  ASSERT_EQ(mkfifo(files_.Path("pipe").c_str(), S_IRWXU), 0);
  EXPECT_FAILS(FrozenTable::Open(files_.Path("pipe")), kInvalidArgument,
               "not a regular file");

  const Header later = Sealed({.version = kVersion + 1});
  EXPECT_FAILS(open({reinterpret_cast<const char*>(&later), sizeof(later)}),
               kFailedPrecondition, "format version 2");
}

TEST_F(Frozen, RefusesBuffersOfTheWrongSize) {
  const FrozenTable table = Make(2, {Precision::kFloat32, 2});
  Floats three(3), four(4);
  bool found = false;
  FrozenTable::Cursor cursor;
  EXPECT_FAILS(table.Lookup(keys_, three), kInvalidArgument, "need 4 floats");
  EXPECT_FAILS(table.Read(cursor, keys_, three), kInvalidArgument,
               "need 4 floats");
  EXPECT_FAILS(table.Lookup(keys_, four, {.found = {&found, 1}}),
               kInvalidArgument, "1 found flags for 2 keys");
  EXPECT_FAILS(table.Verify([](uint64_t, uint64_t) { return false; }),
               kCancelled, "cancelled");
}

TEST_F(Frozen, TheWriterRefusesARepeatedKey) {
  Writer writer(files_.Path("t"), "t", codec_);
  Must(writer.Append(Keys{5, 6, 5}, Floats{1, 2, 3}));
  EXPECT_FAILS(writer.Finish(), kInvalidArgument, "the key 5 has come twice");
}

}  // namespace
}  // namespace sherwood::frozen
