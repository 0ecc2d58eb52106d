// A follower of checkpoints, with the servers' own classes and no network.

#include "server/follower/checkpoint_source.h"

#include "server/memory/kept_keys.h"
#include "storage/checkpoint/fold.h"
#include "tests/server/shards.h"
#include "tests/support/threads.h"

namespace sherwood {
namespace {

using ServedRows = std::map<Key, Floats>;

// Pulls these keys of each table in one call. Returns the rows that there are.
std::vector<ServedRows> PullServed(
    const std::vector<const ServedTable*>& tables, const Keys& keys,
    uint32_t slots) {
  std::vector<TableKeys> parts;
  parts.reserve(tables.size());
  for (const ServedTable* table : tables) parts.push_back({keys, table->dim()});
  const KeyPlan plan(parts, slots);
  Floats values(plan.routed()->value_count());
  PooledArray<bool> found(plan.routed()->keys.size());
  ServedTable::Read(tables, *plan.routed(), values, found.data());
  std::vector<ServedRows> rows(tables.size());
  for (size_t table = 0; table < tables.size(); ++table) {
    for (size_t i = 0; i < keys.size(); ++i) {
      const auto [index, value] = plan.Of(table)[i];
      if (found[index])
        rows[table][keys[i]].assign(&values[value],
                                    &values[value] + tables[table]->dim());
    }
  }
  return rows;
}

ServedRows ScanServed(const ServedTable& table, uint32_t slots) {
  ServedRows rows;
  for (uint32_t slot = 0; slot < slots; ++slot) {
    for (std::optional<Key> after;;) {
      Floats weights;
      const Keys keys = table.Scan(slot, after, UINT64_MAX, 300, weights);
      for (const float* row = weights.data(); const Key key : keys) {
        EXPECT_TRUE(rows.emplace(key, Floats(row, row + table.dim())).second);
        row += table.dim();
        after = key;
      }
      if (keys.size() < 300) break;
    }
  }
  return rows;
}

TEST(ConcurrentServedTable, AnOverlayReadsTheSameUntilAndWhileItIsMerged) {
  for (const Layout layout : {Layout::kAuto, Layout::kPacked}) {
    ServedStore store(4);
    const auto base = store.NewTable({Precision::kFloat32, 2}, layout);
    ServedRows before, after;
    const auto put = [](ServedTable& table, const Keys& keys, float weight,
                        ServedRows& rows) {
      Must(table.Put(keys, Floats(2 * keys.size(), weight).data()));
      for (const Key key : keys) rows[key] = {weight, weight};
    };
    put(*base, Range(3000), 1, before);
    after = before;
    const auto overlay = store.NewOverlay(base);
    put(*overlay, Range(2000, 2000), 2, after);
    overlay->Erase(Range(1500));
    overlay->Erase({{9999}});
    after.erase(after.begin(), after.find(1500));
    EXPECT_TRUE(ScanServed(*base, 4) == before);
    const auto check = [&](const ServedTable& table) {
      EXPECT_TRUE(PullServed({&table}, Range(4100), 4)[0] == after);
      EXPECT_TRUE(ScanServed(table, 4) == after);
      EXPECT_EQ(table.KeysIn(1, 0).size(), after.size());
      EXPECT_EQ(table.size(), after.size());
    };
    check(*overlay);
    {
      const std::jthread reader([&](const std::stop_token& stop) {
        do check(*overlay);
        while (!stop.stop_requested());
      });
      store.memory().SetLimits({.soft_bytes = 0});
      overlay->MergeIntoBase(0).IgnoreError();
      check(*overlay);
      store.memory().SetLimits({});
      for (uint32_t slot = 0; slot < 4; ++slot) {
        Must(overlay->MergeIntoBase(slot));
        store.Tighten();
        store.CloseHoles();
      }
    }
    check(*base);
  }
}

TEST(ConcurrentServedTable, ReadsGoOnWhileRowsComeAndGoAndHolesClose) {
  ServedStore store(2);
  const WeightCodec codec(Precision::kFloat32, 256);
  auto ballast = store.NewTable(codec, Layout::kPacked);
  const Floats ones(size_t{2000} * 256, 1);
  for (Key first = 0; first < 40'000; first += 2000)
    Must(ballast->Put(Range(2000, first), ones.data()));
  const auto table = store.NewTable(codec, Layout::kPacked);
  Must(table->Put(Range(2000), ones.data()));
  const std::jthread reader([&](const std::stop_token& stop) {
    do {
      const ServedRows rows = PullServed({table.get()}, Range(200, 900), 2)[0];
      EXPECT_TRUE(rows.contains(900) && rows.contains(999));
      for (const auto& [key, row] : rows) EXPECT_TRUE(row == Floats(256, 1));
    } while (!stop.stop_requested());
  });
  const size_t footprint = store.memory().footprint_bytes();
  ballast = nullptr;
  for (int round = 0; round < 5; ++round) {
    store.CloseHoles();
    table->Erase(Range(1000, 1000));
    store.Tighten();
    Must(table->Put(Range(2000), ones.data()));
  }
  EXPECT_LT(store.memory().footprint_bytes(), footprint / 2);
}

// Two training shards, and one shard of a follower with more slots.
class ConcurrentCheckpointSource : public testing::Test {
 protected:
  static constexpr uint32_t kSlots = 8;

  ConcurrentCheckpointSource() { shards_.Create({"t", 2, Adagrad()}); }

  void Follow(FollowerOptions options = {}) {
    thread_ = {};
    follower_ = std::make_unique<Follower>(std::move(options), 0,
                                           SlotMap::Fixed(kSlots, 1));
    thread_ = std::jthread([this](const std::stop_token& stop) {
      FollowCheckpoints(*follower_, shards_.directory, stop,
                        std::chrono::milliseconds(2));
    });
  }

  // Trains a little first, and notes what the table then has.
  Manifest Save(const std::string& name, bool incremental = false,
                bool overwrite = false) {
    shards_.Write(WriteKind::kPush, Range(100), saved_.size() + 1);
    ServedRows& rows = saved_[name] = {};
    for (Shards::Server& server : shards_.servers) {
      const Catalog::Table table = Must(server.shard.catalog().Find("t"));
      for (const auto& [key, bytes] : ContentsOf(server.shard, "t")) {
        rows[key] = server.shard.Pull({{table, std::span(&key, 1)}})[0];
      }
    }
    return Must(shards_.Save(name, incremental, overwrite));
  }

  const ServedTable* TableIn(const Model& model) const {
    return Must(model.Find("t"))->rows.get();
  }
  ServedRows Served() const {
    return ScanServed(*TableIn(*follower_->model()), kSlots);
  }

  void ExpectServes(const std::string& name, const std::string& trouble = "") {
    WaitUntil([&] {
      const Follower::Standing standing = follower_->standing();
      return standing.checkpoint == name &&
             standing.trouble.empty() == trouble.empty() &&
             standing.trouble.find(trouble) != std::string::npos;
    });
    EXPECT_TRUE(Served() == saved_.at(name)) << name;
  }

  std::string PartOf(const std::string& name) const {
    return shards_.directory.PartPath(
        {{name, Must(shards_.directory.Read(name)).id}, 1});
  }
  void Pin(const std::string& name) const {
    Must(shards_.directory.Pin({name, Must(shards_.directory.Read(name)).id}));
  }

  MemoryFileSystem files_;
  Shards shards_{files_, 2, 4};
  std::map<std::string, ServedRows> saved_;
  std::unique_ptr<Follower> follower_;
  std::jthread thread_;
};

TEST_F(ConcurrentCheckpointSource, EachPullSeesOneVersion) {
  shards_.Write(WriteKind::kPush, Range(3000));
  Save("0");
  Follow();
  ExpectServes("0");
  std::set<ServedRows> seen;
  {
    const std::jthread reader([&](const std::stop_token& stop) {
      do {
        const auto model = follower_->model();
        seen.insert(PullServed({TableIn(*model)}, Range(200), kSlots)[0]);
      } while (!stop.stop_requested());
    });
    for (Key version = 1; version < 7; ++version) {
      shards_.Write(WriteKind::kErase, Range(10, 100 + 10 * version));
      Save(absl::StrCat(version), /*incremental=*/version != 3);
      ExpectServes(absl::StrCat(version));
    }
    Pin("1");
    ExpectServes("1");
    Must(shards_.directory.Unpin());
    ExpectServes("6");
  }
  for (auto [name, rows] : saved_) {
    rows.erase(rows.lower_bound(200), rows.end());
    seen.erase(rows);
  }
  EXPECT_EQ(seen.size(), 0);
}

TEST_F(ConcurrentCheckpointSource,
       AnIncrementNeedsNeitherItsBasesFilesNorTwiceTheMemory) {
  shards_.Write(WriteKind::kPush, Range(6000));
  Save("base");
  Follow();
  ExpectServes("base");
  files_.Set(PartOf("base"), {});
  RowMemory& memory = follower_->store().memory();
  memory.SetLimits({.soft_bytes = memory.used_bytes() * 5 / 4});
  const auto old = follower_->model();
  shards_.Write(WriteKind::kErase, Range(10, 500));
  Save("next", true);
  ExpectServes("next");
  EXPECT_TRUE(ScanServed(*TableIn(*old), kSlots) == saved_["base"]);
}

TEST_F(ConcurrentCheckpointSource, AnIncrementMayHaveSomeSlotsWhole) {
  shards_.Write(WriteKind::kPush, Range(4000));
  Save("base");
  Follow();
  ExpectServes("base");
  Keys erased = Range(3600, 200);
  std::erase_if(erased, [](Key key) { return SlotOf(key, 4) != 2; });
  shards_.Write(WriteKind::kErase, erased);
  EXPECT_EQ(std::ranges::count(Save("next", true).tables[0].whole, true), 1);
  ExpectServes("next");
  EXPECT_EQ(TableIn(*follower_->model())->size(), saved_["next"].size());
}

TEST_F(ConcurrentCheckpointSource, ItFollowsOverwritesFoldsAndDeletions) {
  Follow();
  WaitUntil([&] { return !follower_->standing().trouble.empty(); });
  EXPECT_FAILS(follower_->CheckReady(), kUnavailable, "no checkpoint in");
  Save("z");
  Save("a");
  ExpectServes("a");
  Save("z", false, /*overwrite=*/true);
  ExpectServes("z");
  Save("next", true);
  Checkpoint next = Must(Checkpoint::Open(shards_.directory, "next"));
  Must(Fold(next, [](uint64_t) { return absl::OkStatus(); }));
  Must(shards_.directory.Delete("z"));
  Save("last", true);
  ExpectServes("last");
  for (const char* name : {"last", "next"})
    Must(shards_.directory.Delete(name));
  ExpectServes("a");
  Must(shards_.directory.Delete("a"));
  ExpectServes("a", "no checkpoint in");
}

TEST_F(ConcurrentCheckpointSource, ABadCheckpointLeavesTheLastUntilItIsMended) {
  Save("good");
  using Stored = std::vector<std::byte>;
  const std::map<std::string, std::function<void(const std::string&, Stored)>>
      harms = {{"checksum",
                [&](const std::string& path, Stored bytes) {
                  bytes[60] ^= std::byte{1};
                  files_.Set(path, bytes);
                }},
               {"its end is missing",
                [&](const std::string& path, const Stored& bytes) {
                  files_.Set(path, std::span(bytes).first(bytes.size() / 2));
                }},
               {" is missing", [&](const std::string& path, const Stored&) {
                  Must(files_.Remove(path));
                }}};
  for (const auto& [trouble, harm] : harms) {
    thread_ = {};
    Save("bad");
    const std::string path = PartOf("bad");
    const Stored bytes = files_.Contents(path);
    harm(path, bytes);
    Follow();
    ExpectServes("good", trouble);
    const auto fresh_at = follower_->standing().fresh_at;
    files_.Set(path, bytes);
    ExpectServes("bad");
    EXPECT_GT(follower_->standing().fresh_at, fresh_at);
    Must(shards_.directory.Delete("bad"));
  }
}

TEST_F(ConcurrentCheckpointSource, ADamagedManifestIsTroubleUntilAnotherComes) {
  Save("old");
  Save("good");
  Follow();
  ExpectServes("good");
  Must(files_.MakeDirectory("/saves/bad"));
  files_.Set("/saves/bad/manifest", std::vector<std::byte>(99));
  ExpectServes("good", "/saves/bad/manifest");
  // It is no reason to go back, either.
  const auto fresh_at = follower_->standing().fresh_at;
  Must(shards_.directory.Delete("good"));
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  ExpectServes("good", "/saves/bad/manifest");
  EXPECT_EQ(follower_->standing().fresh_at, fresh_at);
  Save("next");
  ExpectServes("next");
}

TEST_F(ConcurrentCheckpointSource, OneThatDoesNotFitIsTriedAgain) {
  Save("small");
  Follow();
  ExpectServes("small");
  RowMemory& memory = follower_->store().memory();
  memory.SetLimits({.soft_bytes = 3 * memory.used_bytes()});
  shards_.Write(WriteKind::kPush, Range(3000));
  Save("increment", true);
  ExpectServes("small", "no memory");
  Save("full");
  ExpectServes("small", "its rows need");
  memory.SetLimits({});
  ExpectServes("full");
}

TEST_F(ConcurrentCheckpointSource, AnIncrementOfTooManyKeysIsReadInParts) {
  shards_.Write(WriteKind::kPush, Range(3000));
  Save("base");
  Follow();
  ExpectServes("base");
  // That leaves room for the rows, and for about half the increment's keys.
  RowMemory& memory = follower_->store().memory();
  const size_t limit = memory.used_bytes() + (640 << 10);
  memory.SetLimits({limit, limit, limit});
  shards_.Write(WriteKind::kPush, Range(15'000, 2000));
  shards_.Write(WriteKind::kErase, Range(2500, 200));
  EXPECT_LT(MostKeysToKeep(memory), 15'000);
  Save("more", /*incremental=*/true);
  ExpectServes("more");
}

TEST_F(ConcurrentCheckpointSource, APinnedCheckpointIsServedAndKept) {
  Save("base");
  Save("pinned", true);
  Save("newest");
  const CheckpointDirectory& directory = shards_.directory;
  EXPECT_FAILS(directory.Pin({"typo", 1}), kNotFound, "'typo'");
  Pin("pinned");
  Follow();
  ExpectServes("pinned");
  EXPECT_TRUE(follower_->standing().is_pinned);
  EXPECT_FAILS(directory.Delete("pinned"), kFailedPrecondition, "is pinned");
  EXPECT_FAILS(shards_.Save("pinned", false, true), kFailedPrecondition,
               "is pinned");
  EXPECT_FAILS(directory.Delete("base"), kFailedPrecondition, "increment");

  files_.Set("/saves/@pinned/pin", std::vector<std::byte>(99));
  ExpectServes("pinned", "@pinned/pin");
  EXPECT_FAILS(directory.Delete("newest"), kFailedPrecondition, "cannot tell");
  Follow({.pin = "base"});
  ExpectServes("base");
  Must(directory.Unpin());
  Must(directory.Delete("pinned"));
  Must(directory.Delete("base"));
  ExpectServes("base", "no checkpoint 'base'");
  const auto now = SteadyClock::now();
  WaitUntil([&] { return follower_->standing().fresh_at > now; });
}

TEST_F(ConcurrentCheckpointSource, AnInt8RowOfDim64TakesAtMost100Bytes) {
  shards_.Create({"wide", 64, Sgd()});
  for (Shards::Server& server : shards_.servers)
    Must(WriteTo(server.shard, "wide", WriteKind::kAssign, Range(40'000), 1));
  Save("base");
  Follow({.tables = {"wide"}, .precision = Precision::kInt8});
  WaitUntil([&] { return follower_->CheckReady().ok(); });
  const auto model = follower_->model();
  EXPECT_EQ(model->tables().size(), 1);
  EXPECT_EQ(Must(model->Find("wide"))->rows->size(), 40'000);
  EXPECT_LE(follower_->store().memory().used_bytes(), 100 * 40'000);
}

}  // namespace
}  // namespace sherwood
