// What a release stored must open for good, with the same bits. So a fixture is
// never changed, and a new version gets new ones. This test writes some to the
// folder that SHERWOOD_WRITE_FIXTURE names, and fixtures/write.py the rest.

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "bench/local_etcd.h"
#include "cli/open_checkpoint.h"
#include "tests/support/scratch_files.h"
#include "tests/support/shell.h"

namespace sherwood {
namespace {

std::vector<TableConfig> FixtureTables() {
  return {
      {"sgd", 1, Sgd{0.5F}, Constant{2}},
      {"adagrad", 2, Adagrad{0.1F, 0.2F, 0.3F}, Uniform{-1, 2}, 7},
      {"rowwise",
       3,
       RowwiseAdagrad{0.3F, 0.2F, 0.1F},
       Normal{1, 2},
       {},
       Layout::kPacked},
      {"adam", 2, Adam{0.1F, 0.2F, 0.3F, 0.4F, 0.5F}, TruncatedNormal{3, 1}},
      {"ftrl", 2, Ftrl{0.4F, 0.3F, 0.2F, 0.1F}},
      {.name = "counted",
       .dim = 3,
       .optimizer = Adagrad(),
       .dtype = Dtype::kFloat16,
       .retention = {.min_count = 3,
                     .ttl_seconds = 9000,
                     .max_rows = 8000,
                     .eviction = Eviction::kLfu,
                     .half_life_seconds = 7000}},
      {.name = "drawn",
       .dim = 2,
       .dtype = Dtype::kBfloat16,
       .retention = {.admit_probability = 0.5F, .eviction = Eviction::kLru}}};
}

void FixtureStep(const Client& client, int step) {
  std::mt19937_64 random(step);
  const Group group = Must(client.JoinGroup({"fixture", 1}));
  for (const TableConfig& config : FixtureTables()) {
    const Table table = Must(client.CreateTable(config));
    const Keys keys = {0, UINT64_MAX, 5, 5, Key(10 + step), Key(11 + step)};
    const Floats gradients = RandomFloats(random, keys.size() * config.dim);
    const PushBatch batch = {
        table,
        keys,
        gradients,
        {.learning_rate = step % 2 ? 0.25F : std::optional<float>(),
         .event_time =
             std::chrono::system_clock::from_time_t(1'700'000'000 + step)}};
    // Only a group's steps draw the same on every run.
    Must(config.dtype == Dtype::kFloat32 ? client.Push({&batch, 1})
                                         : group.Push({&batch, 1}));
    Must(table.Assign(Keys{Key(20 + step)}, RandomFloats(random, config.dim)));
    Must(table.Erase(Keys{Key(9 + step)}));
  }
  Must(group.Leave());
}

// One more step on each shows that the optimizers' state is the same too.
// Version 1 computed other steps for FTRL, so only Stored checks its rows.
void ExpectSteps(const Client& client, int steps, uint32_t version) {
  const TestCluster reference(1);
  const Client expected = reference.Connect();
  for (int step = 0; step <= steps; ++step) FixtureStep(expected, step);
  FixtureStep(client, steps);
  for (const TableConfig& config : FixtureTables()) {
    if (version == 1 && config.name == "ftrl") continue;
    EXPECT_TRUE(Dump(Must(client.OpenTable(config.name))) ==
                Dump(Must(expected.OpenTable(config.name))))
        << config.name;
  }
}

// The checkpoints have two parts. The data directory has a snapshot, and then a
// log with every kind of mutation.
void WriteFixture(const std::string& folder) {
  const std::string saves = "--checkpoint-dir=" + folder + "/checkpoints";
  const TestCluster trainer(2, {saves, "--slots=4"});
  FixtureStep(trainer.Connect(), 0);
  Must(trainer.Connect().Save("base"));
  FixtureStep(trainer.Connect(), 1);
  Must(trainer.Connect().Save(
      "increment", {.incremental = true, .metadata = {{"step", "2"}}}));

  TestCluster cluster(1, {saves, "--slots=4"}, folder);
  cluster.Restart(0, {"--durability=checkpoint"});
  Must(cluster.Connect().Restore("base"));
  cluster.Restart(0);
  Must(cluster.Connect().Restore("increment", {.live = true}));
  Must(cluster.Connect().CreateTable(Counter("dropped")));
  Must(cluster.Connect().admin().DropTable("dropped"));
  FixtureStep(cluster.Connect(), 2);
}

void CheckFixture(const std::string& folder, uint32_t version) {
  const ScratchFiles copy;
  std::filesystem::copy(folder, copy.folder(),
                        std::filesystem::copy_options::recursive);
  const TestCluster restored(1,
                             {"--checkpoint-dir=" + copy.Path("checkpoints")});
  EXPECT_EQ(Must(restored.Connect().Restore("increment")).metadata.at("step"),
            "2");
  ExpectSteps(restored.Connect(), 2, version);
  const TestCluster recovered(1, {"--slots=4"}, copy.folder());
  ExpectSteps(recovered.Connect(), 3, version);

  // A table keeps the layout that it had, through later checkpoints too.
  Must(restored.Connect().Save("again"));
  const Checkpoint again =
      Must(cli::OpenCheckpoint(copy.Path("checkpoints/again")));
  for (const Manifest::Table& table : again.manifest().tables)
    EXPECT_EQ(table.keeps_rows_whole, version == 1);
}

TEST(Fixtures, WhatThisVersionWritesOpens) {
  const ScratchFiles files;
  const char* named = std::getenv("SHERWOOD_WRITE_FIXTURE");
  const std::string folder = named == nullptr ? files.folder() : named;
  WriteFixture(folder);
  CheckFixture(folder, kFormatVersion);
}

TEST(Fixtures, Version1Opens) { CheckFixture(SHERWOOD_FIXTURES "/v1", 1); }

// A copy of what fixtures/write.py wrote.
class Stored : public testing::TestWithParam<const char*> {
 protected:
  void Copy(const std::string& kind) const {
    std::filesystem::copy(
        absl::StrCat(SHERWOOD_FIXTURES "/", GetParam(), "/", kind),
        files_.folder(), std::filesystem::copy_options::recursive);
  }

  // Saves what the servers hold as `name`, to see their optimizer state too.
  void ExpectTheSameBits(const Client& client, const std::string& name) const {
    std::set<std::string> scanned;
    for (const TableInfo& info : Must(client.admin().ListTables())) {
      for (const auto& [key, row] :
           Dump(Must(client.OpenTable(info.config.name))))
        scanned.insert(absl::StrCat(info.config.name, " ", key, " ",
                                    absl::StrJoin(row, " ")));
    }
    const std::set<std::string> recorded =
        absl::StrSplit(files_.Read("rows.txt"), '\n', absl::SkipEmpty());
    EXPECT_GT(recorded.size(), 200);
    EXPECT_EQ(scanned, recorded);
    Must(client.Save(name));
    EXPECT_TRUE(WholeRowsIn(name) == WholeRowsIn("end"));
  }

  void AskEtcd(const std::string& host, const std::string& call,
               const std::string& key, const std::string& value = "") const {
    nlohmann::json request = {
        {"key", absl::Base64Escape("sherwood/test/" + key)}};
    if (!value.empty()) request["value"] = absl::Base64Escape(value);
    const std::string path = files_.Write("request", request.dump());
    WaitUntil([&] {
      return Shell(absl::StrCat("curl -sf --noproxy '*' -d @", path, " http://",
                                host, ":2379/v3/kv/", call))
                 .exit_code == 0;
    });
  }

  const ScratchFiles files_;
  const std::string saves_ = "--checkpoint-dir=" + files_.Path("saves");

 private:
  using WholeRows =
      std::map<std::pair<std::string, Key>, std::vector<std::byte>>;

  WholeRows WholeRowsIn(const std::string& name) const {
    WholeRows all;
    Checkpoint saved = Must(cli::OpenCheckpoint(files_.Path("saves/" + name)));
    for (const Manifest::Table& table : saved.manifest().tables) {
      Must(saved.Read({table.config.name}, [&](const RowsChunk& chunk) {
        const size_t bytes = RowFormat(table.config).bytes(chunk.key_state);
        for (size_t i = 0; i < chunk.rows.size() / bytes; ++i) {
          const Bytes row = chunk.rows.subspan(i * bytes, bytes);
          all[{table.config.name, chunk.keys[i]}].assign(row.begin(),
                                                         row.end());
        }
        return absl::OkStatus();
      }));
    }
    return all;
  }
};
INSTANTIATE_TEST_SUITE_P(Fixtures, Stored, testing::Values("v1"));

TEST_P(Stored, ADataDirectoryOpensWithEveryOptimizerAndRowType) {
  Copy("fixed");
  TestCluster cluster(1, {saves_, "--slots=2"}, files_.folder());
  ExpectTheSameBits(cluster.Connect(), "first");
  cluster.Restart(0);
  ExpectTheSameBits(cluster.Connect(), "second");
}

TEST_P(Stored, ACheckpointOpensWithEveryOptimizerAndRowType) {
  Copy("fixed");
  const TestCluster cluster(3, {saves_});
  Must(cluster.Connect().Restore("end"));
  ExpectTheSameBits(cluster.Connect(), "again");
}

TEST_P(Stored, AnElasticClustersDirectoriesCanBeSalvaged) {
  Copy("elastic");
  EXPECT_TRUE(
      Ends(Shell(absl::StrCat("sherwood salvage ", files_.Path("saves/s"), " ",
                              files_.Path("data-*"))),
           0, "Saved"));
  const TestCluster cluster(1, {saves_});
  Must(cluster.Connect().Restore("s"));
  ExpectTheSameBits(cluster.Connect(), "again");
}

TEST_P(Stored, AnElasticClusterOpensFromEitherServer) {
  Copy("elastic");
  for (const std::string folder : {"data-0", "data-1"}) {
    const ScratchFiles etcd_files;
    const std::string host = RandomLoopbackNetwork() + "200";
    const auto etcd = Must(StartEtcd(host, etcd_files.folder(), "http://",
                                     "--enable-grpc-gateway=true"));
    AskEtcd(host, "put", "state", files_.Read("state"));
    AskEtcd(host, "put", "servers/1", "one of that version, which still runs");
    EXPECT_TRUE(Ends(
        Shell(absl::StrCat("timeout 5 sherwood-server --listen=127.0.0.1:0 ",
                           "--cluster=test --slots=2 --etcd=http://", host,
                           ":2379")),
        124, "they cannot run beside this one"));
    AskEtcd(host, "deleterange", "servers/1");
    const auto server = Must(ServerProcess::Start(
        {SiblingProgram("sherwood-server"), "--listen=127.0.0.1:0", saves_,
         "--etcd=http://" + host + ":2379", "--cluster=test", "--slots=2",
         "--data-dir=" + files_.Path(folder), "--log-level=error"}));
    WaitUntil([&] {
      const std::vector<ServerInfo> infos = Must(DescribeServers(
          server->address(), {.timeout = std::chrono::milliseconds(200)}));
      for (const ServerInfo& other : infos) {
        if (other.address != server->address())
          Shell("sherwood --timeout 0.2 --servers " + server->address() +
                " abandon " + other.address);
      }
      const ServerInfo& info = infos[0];
      return info.status.ok() && info.slots == 2 && info.redundancy.lost == 0;
    });
    ExpectTheSameBits(Must(Client::Connect(server->address())), folder);
    EXPECT_EQ(server->Stop(SIGTERM), 0);
    etcd->Stop(SIGKILL);
  }
}

}  // namespace
}  // namespace sherwood
