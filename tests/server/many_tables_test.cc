// Whatever a server has held under a limit, it holds again. Each seed draws a
// model, and takes it through fills, a drop, restarts and restores. Set
// SHERWOOD_TEST_SEEDS for a longer run, with larger limits.

#include <cmath>

#include "tests/server/shards.h"

namespace sherwood {
namespace {

class ManyTables : public testing::TestWithParam<int> {
 protected:
  struct Drawn {
    TableConfig config;
    double share = 0;  // Of the bytes that are pushed.
    Key next_key = 0;
    size_t taken = 0;  // Keys, if it has no policy.
  };
  // For each table, how many keys it has and a digest of them with their rows.
  using Digests = std::map<std::string, std::pair<size_t, uint64_t>>;

  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  void Draw() {
    const size_t count =
        std::array<size_t, 8>{26,
                              1,
                              500,
                              110,
                              2,
                              1 + random_() % 20,
                              1 + random_() % 100,
                              1 + random_() % 500}[GetParam() % 8];
    slots_ = std::min<uint32_t>(OneOf({1, 4, 16, 64, 256}),
                                std::bit_floor(4096 / count));
    limit_bytes_ =
        (3 << 20) + random_() % (GetParam() < 8 ? 5 << 20 : 30 << 20);
    const double skew = OneOf({0.0, 1.0, 2.0});
    const uint64_t evicting_percent = OneOf({0, 50, 100});
    for (size_t i = 0; i < count; ++i) {
      const bool evicts = random_() % 100 < evicting_percent;
      tables_.push_back(
          {{.name = absl::StrCat("t", i),
            .dim = OneOf<uint32_t>({1, 4, 8, 16, 16, 32, 33, 64, 200}),
            .optimizer = OneOf<Optimizer>({Sgd(), RowwiseAdagrad(), Adam()}),
            .layout = OneOf({Layout::kAuto, Layout::kAuto, Layout::kPacked}),
            .dtype = OneOf({Dtype::kFloat32, Dtype::kFloat32, Dtype::kFloat16}),
            .retention = {.min_count = OneOf<uint32_t>({1, 1, 1, 2}),
                          .eviction =
                              evicts ? OneOf({Eviction::kLru, Eviction::kLfu})
                                     : Eviction::kNone}},
           std::pow(static_cast<double>(i + 1), -skew)});
    }
  }

  void Start(DurabilityMode mode, const std::string& data_dir = "/data") {
    shards_ = nullptr;
    shards_ = std::make_unique<Shards>(
        files_, 1, slots_, DurabilityOptions{data_dir, mode}, limit_bytes_);
  }
  TestShard& shard() { return shards_->servers[0].shard; }

  // Pushes half as much again as there is memory, to all tables at once.
  void Fill() {
    constexpr int kRounds = 20;
    double shares = 0;
    for (const Drawn& table : tables_) shares += table.share;
    for (int round = 0; round < kRounds; ++round) {
      for (Drawn& table : tables_)
        Push(table, 1.5 * static_cast<double>(limit_bytes_) * table.share /
                        shares / kRounds);
    }
    Rest();
    // A map grows by a quarter at most, so that much may be left.
    EXPECT_GT(shard().memory().used_bytes(),
              shard().memory().limits().soft_bytes * 3 / 4);
  }

  void Push(Drawn& table, double bytes) {
    const auto count = static_cast<size_t>(
        1 + bytes / static_cast<double>(RowBytes(Must(Complete(table.config))) +
                                        8));
    Keys keys =
        Range(count, std::exchange(table.next_key, table.next_key + count));
    // Every other key is admitted, if the table asks for two occurrences.
    for (size_t i = 0; i < count; i += 2) keys.push_back(keys[i]);
    const Written written = Must(
        WriteTo(shard(), table.config.name, WriteKind::kPush, keys, random_()));
    ASSERT_TRUE(written.failures.empty());
    if (table.config.retention.eviction != Eviction::kNone) {
      ASSERT_TRUE(written.turned_away.empty());
    } else if (written.turned_away.empty()) {
      table.taken += count;
    }
  }

  // Does what the sweeper would, and then the process must fit the limit.
  void Rest() {
    while (shard().engine.room_maker().Review() ||
           shard().engine.compactor().CloseHoles()) {
    }
    EXPECT_LE(shard().memory().used_bytes(), limit_bytes_);
    EXPECT_LE(shard().memory().footprint_bytes(), limit_bytes_ + (2 << 20));
  }

  Digests Digest() {
    Rest();
    Digests digests;
    for (const Drawn& table : tables_) {
      const auto rows = Must(shard().catalog().Find(table.config.name))->rows;
      auto& [count, sum] = digests[table.config.name];
      for (const KeyState key_state : kKeyStates) {
        const RowBatch batch = RowsOf(shard(), *rows, key_state);
        const size_t bytes = rows->format().bytes(key_state);
        const auto* row = reinterpret_cast<const char*>(batch.rows.data());
        for (const Key key : batch.keys)
          sum += Mix64(key ^ KeyOf({std::exchange(row, row + bytes), bytes}));
        count += batch.keys.size();
      }
      EXPECT_GE(count, table.taken) << table.config.name << " has lost keys";
    }
    return digests;
  }

  void ExpectToComeBack(const std::string& checkpoint) {
    const Digests held = Digest();
    Must(shards_->servers[0].durability->Persist({}));
    Start(DurabilityMode::kCheckpoint);
    ASSERT_EQ(Digest(), held) << "from the log";
    Must(shards_->servers[0].durability->Close());
    Start(DurabilityMode::kLog);
    ASSERT_EQ(Digest(), held) << "from a snapshot";
    Must(shards_->Save(checkpoint));
    for (const bool live : {true, false}) {
      Must(shards_->Restore(checkpoint, live));
      ASSERT_EQ(Digest(), held) << "over itself";
    }
    Must(shards_->servers[0].durability->Persist({}));
    Start(DurabilityMode::kLog, "");
    Must(shards_->Restore(checkpoint));
    ASSERT_EQ(Digest(), held) << "on a new server";
    Start(DurabilityMode::kLog);
    ASSERT_EQ(Digest(), held) << "from the log of two restores";
  }

  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
  uint32_t slots_ = 0;
  size_t limit_bytes_ = 0;
  std::vector<Drawn> tables_;
  MemoryFileSystem files_;
  std::unique_ptr<Shards> shards_;
};

int Seeds() {
  const char* wanted = std::getenv("SHERWOOD_TEST_SEEDS");
  return wanted == nullptr ? 8 : std::stoi(wanted);
}
INSTANTIATE_TEST_SUITE_P(Seed, ManyTables, testing::Range(0, Seeds()));

TEST_P(ManyTables, AFullServerComesBackWholeAndReusesWhatADropFrees) {
  Draw();
  SCOPED_TRACE(absl::StrCat(tables_.size(), " tables, ", slots_, " slots, ",
                            limit_bytes_, " bytes"));
  Start(DurabilityMode::kLog);
  for (const Drawn& table : tables_) shards_->Create(table.config);
  Fill();
  ASSERT_NO_FATAL_FAILURE(ExpectToComeBack("full"));

  std::vector<Drawn> left;
  for (Drawn& table : tables_) {
    Catalog& catalog = shard().catalog();
    if (&table == &tables_.back() || random_() % 2 == 0) {
      left.push_back(std::move(table));
    } else {
      Must(catalog.Drop(Must(catalog.Find(table.config.name))->record.id));
    }
  }
  tables_ = std::move(left);
  Fill();
  ExpectToComeBack("refilled");
}

}  // namespace
}  // namespace sherwood
