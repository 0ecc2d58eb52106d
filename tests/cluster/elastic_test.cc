#include <sys/resource.h>
#include <sys/stat.h>
#include "tests/support/elastic_cluster.h"
#include "tests/support/secure_cluster.h"
#include "tests/support/shell.h"

namespace sherwood {
namespace {

TEST(Elastic, TrainingGoesOnWhenAServerDiesAndCopiesAreMadeAgain) {
  ElasticCluster cluster({.data_dirs = false});
  CountingWorkers workers(cluster, "t", 2);
  for (const size_t victim : {0, 1}) {  // The first is the planner.
    workers.AwaitProgress();
    cluster.ExpectAlike();
    cluster.Stop(victim, SIGKILL);
    workers.AwaitProgress();
    cluster.AwaitSettled();
  }
  workers.StopAndCheck();
  EXPECT_TRUE(Ends(Command(cluster, "status"), 0, "With fewer than 2: 16."));
}

TEST(Elastic, MetricsCountSlotsThatLackCopies) {
  ElasticCluster cluster(
      {.servers = 1, .flags = {"--metrics-listen=127.0.0.1:0"}});
  const Scraped samples =
      Scrape(MetricsAddress(*cluster[0].process) + "/metrics");
  EXPECT_EQ(samples.at("sherwood_copies"), 16);
  EXPECT_EQ(samples.at("sherwood_exposed_slots"), 16);
  EXPECT_EQ(samples.at("sherwood_lost_slots"), 0);
  EXPECT_EQ(samples.at("sherwood_etcd_reachable"), 1);
  EXPECT_EQ(samples.at("sherwood_etcd_lease_held"), 1);
  EXPECT_EQ(samples.at("sherwood_unreachable_servers"), 0);
}

TEST(Elastic, AnyOneServerLeadsToTheRestAndTablesAreEverywhere) {
  ElasticCluster cluster({});
  const Client client = Must(Client::Connect(cluster[2].address()));
  const Table table = Filled(client, Counter("t"));
  EXPECT_EQ(Must(Must(cluster.Connect().OpenTable("t")).Size()), 5000);
  EXPECT_FAILS(client.CreateTable(Counter("t", 2)), kAlreadyExists, "dim");
  Must(client.admin().AlterTable("t", Sgd{2}));
  Must(AddOne(table, {7777}));
  EXPECT_EQ(Rows(table, {7777}), Floats{2});
  EXPECT_EQ(
      Must(client.admin().ShrinkTable("t", {.min_count = 2})).removed_rows,
      5001);
  EXPECT_TRUE(
      Ends(Command(cluster, "status --compare"), 0, "Compared 16 copies"));
  Must(client.admin().DropTable("t"));
  EXPECT_FAILS(AddOne(table, {1}), kNotFound, "dropped");
  EXPECT_TRUE(Must(client.admin().ListTables()).empty());
}

TEST(Elastic, EveryKindOfRowIsCopiedBitForBitWhileItIsWritten) {
  ElasticCluster cluster({.servers = 1, .flags = {"--move-rate=4MiB"}});
  const Client client = cluster.Connect();
  const std::vector<Table> tables = {
      Filled(client, {.name = "halves",
                      .dim = 5,
                      .optimizer = Adam{},
                      .dtype = Dtype::kBfloat16}),
      Filled(client, {.name = "wide", .dim = 64, .optimizer = Adagrad{}}),
      Filled(client,
             {.name = "waiting", .dim = 2, .retention = {.min_count = 3}}),
      Filled(client, {.name = "chance",
                      .dim = 2,
                      .retention = {.admit_probability = 0.1F}}),
      Filled(client,
             {.name = "evicted", .dim = 2, .retention = {.max_rows = 4000}})};
  {
    const std::jthread writer([&](const std::stop_token& stop) {
      std::mt19937_64 random(1);
      for (Keys keys(100); !stop.stop_requested();) {
        for (Key& key : keys) key = random() % 30'000;
        const Table& table = tables[random() % tables.size()];
        const Floats values = RandomFloats(random, keys.size() * table.dim());
        EXPECT_TRUE(
            (random() % 8 == 0 ? table.Erase(keys) : table.Push(keys, values))
                .ok());
      }
    });
    for (int added = 0; added < 2; ++added) {
      cluster.Add();
      cluster.AwaitSettled();
      cluster.ExpectAlike();
    }
  }
  Must(AddOne(tables.back(), Range(20'000)));
  WaitUntil([&] { return Must(tables.back().Size()) <= 4000; });
  EXPECT_GT(Must(tables.back().Size()), 3800);
}

TEST(Elastic, ARollingRestartAndAScanThroughItLoseNothing) {
  ElasticCluster cluster({.replicas = 1, .data_dirs = false});
  const Table table = Filled(cluster.Connect(), Counter("wide", 2048), 10'000);
  CountingWorkers workers(cluster, "t", 2, /*in_step=*/true);
  Keys seen;
  size_t next = 0;
  Must(table.Scan([&](const ScanPage& page) {
    seen.insert(seen.end(), page.keys.begin(), page.keys.end());
    if (next == cluster.size()) return true;
    EXPECT_TRUE(Ends(Command(cluster, "drain " + cluster[next].address()), 0,
                     "can be stopped"));
    cluster.Stop(next, SIGTERM);
    cluster.Start(next++);
    cluster.AwaitSettled();
    return true;
  }));
  std::ranges::sort(seen);
  EXPECT_TRUE(seen == Range(10'000));
  workers.StopAndCheck();
  EXPECT_TRUE(Ends(Command(cluster, "drain 127.0.0.1:1"), 4,
                   "no server of the cluster"));
}

TEST(Elastic, ItServesWhileEtcdIsDownAndLosesNoCopyToThat) {
  ElasticCluster cluster({});
  CountingWorkers workers(cluster, "t", 2);
  kill(cluster.etcd->pid(), SIGSTOP);
  EXPECT_FAILS(
      cluster.Connect(std::chrono::seconds(4)).CreateTable(Counter("u")),
      kDeadlineExceeded, "etcd");
  workers.AwaitProgress();
  kill(cluster.etcd->pid(), SIGCONT);
  Must(cluster.Connect().CreateTable(Counter("u")));
  cluster.AwaitSettled();
  workers.StopAndCheck();
}

TEST(Elastic, LostSlotsSaySoUntilTheirDataReturnsOrARestore) {
  ElasticCluster cluster({.servers = 2, .replicas = 1});
  const Client client = cluster.Connect();
  const Table table = Filled(client, Counter("t"));
  const auto rows = Dump(table);
  Must(client.Save("s"));
  Must(client.CreateTable(Counter("unsaved")));
  const auto lose = [&] {
    cluster.Stop(1, SIGKILL);
    WaitUntil([&] { return cluster.Describe()[0].redundancy.lost > 0; });
    const Table impatient =
        Must(cluster.Connect(std::chrono::seconds(1)).OpenTable("t"));
    EXPECT_FAILS(TryRows(impatient, Range(99)), kDeadlineExceeded,
                 "every copy");
    EXPECT_GT(Must(client.admin().ListTables())[0].missing_shards, 0);
    EXPECT_FAILS(impatient.Size(), kDeadlineExceeded, cluster[1].address());
  };
  lose();
  cluster.Start(1);
  EXPECT_TRUE(Dump(table) == rows);

  cluster.AwaitSettled();
  lose();
  EXPECT_FAILS(client.Restore("s"), kFailedPrecondition, "'unsaved'");
  Must(client.admin().DropTable("unsaved"));
  Must(client.Restore("s"));
  EXPECT_TRUE(Dump(table) == rows);
}

TEST(Elastic, AllServersComeBackFromTheirDisks) {
  ElasticCluster cluster({.flags = {"--log-limit=64KiB"}});
  const Table table = Filled(cluster.Connect(), Counter("t", 8));
  cluster.Add();
  cluster.AwaitSettled();
  Must(AddOne(table, Range(100)));
  const auto rows = Dump(table);
  for (size_t i = 0; i < cluster.size(); ++i) cluster.Stop(i, SIGKILL);
  for (size_t i = 0; i < cluster.size(); ++i) cluster.Start(i);
  EXPECT_TRUE(Dump(table) == rows);
  cluster.AwaitSettled();
  cluster.ExpectAlike();
}

TEST(Elastic, APlannerWhoseDiskIsFullIsReplaced) {
  ElasticCluster cluster({.servers = 1});
  cluster.Add();
  cluster.AwaitSettled();
  CountingWorkers workers(cluster, "t", 2);
  workers.AwaitProgress();
  const rlimit nothing = {0, RLIM_INFINITY};
  ASSERT_EQ(prlimit(cluster[0].process->pid(), RLIMIT_FSIZE, &nothing, nullptr),
            0);
  workers.AwaitProgress();
  workers.StopAndCheck();
  cluster.Stop(0, SIGKILL);
}

TEST(Elastic, CheckpointsFollowMovesAndPassBetweenTheModes) {
  ElasticCluster cluster({.servers = 2});
  const Client client = cluster.Connect();
  const Table table =
      Filled(client, {.name = "t", .dim = 4, .optimizer = Adagrad{}});
  Must(client.Save("0"));
  for (int round = 1; round <= 3; ++round) {
    Must(table.Erase(Range(20 * round)));
    Must(AddOne(table, {Key(1000 + round)}));
    if (round == 1) cluster.Add();
    if (round == 2) cluster.Stop(2, SIGTERM);
    cluster.AwaitSettled();
    Must(client.Save(std::to_string(round), {.incremental = true}));
  }
  const auto rows = Dump(table);

  const TestCluster fixed(3,
                          {"--checkpoint-dir=" + cluster.files.Path("saves")});
  Must(fixed.Connect().Restore("3"));
  EXPECT_TRUE(Dump(Must(fixed.Connect().OpenTable("t"))) == rows);
  Must(fixed.Connect().Save("fixed"));
  for (const bool live : {true, false}) {
    Must(AddOne(table, Range(9000)));
    cluster.Add();  // So slots move while it loads.
    Must(client.Restore("fixed", {.live = live}));
    EXPECT_TRUE(Dump(table) == rows);
  }
  cluster.AwaitSettled();
  cluster.ExpectAlike();
}

TEST(Elastic, ALiveRestoreOfAnIncrementReadsOnlyTheIncrement) {
  ElasticCluster cluster({.servers = 2});
  const Client client = cluster.Connect();
  const Table table = Filled(client, Counter("t", 32), 20'000);
  const uint64_t whole = Must(client.Save("0")).bytes;
  std::vector<std::map<Key, std::vector<uint32_t>>> rows;
  for (const Key round : {1, 2, 3}) {
    Must(table.Erase(Range(10, 100 * round)));
    Must(AddOne(table, Range(10 * round)));
    Must(client.Save(std::to_string(round), {.incremental = true}));
    rows.push_back(Dump(table));
  }
  Must(client.Restore("0"));
  for (const size_t round : {1, 2, 3}) {
    if (round == 3) Must(AddOne(table, Range(100, 5000)));
    uint64_t read = 0;
    Must(client.Restore(std::to_string(round), {.live = true},
                        [&](uint64_t, uint64_t total) { read = total; }));
    EXPECT_EQ(read < whole / 20, round < 3) << read << " of " << whole;
    EXPECT_TRUE(Dump(table) == rows[round - 1]);
  }
  cluster.ExpectAlike();
}

TEST(Elastic, ManySlotsAndTablesAddLittleToEtcd) {
  for (const auto& [slots, tables] : {std::pair(16384U, 1), {16U, 300}}) {
    ElasticCluster cluster({.servers = 2, .data_dirs = false, .slots = slots});
    const Client client = cluster.Connect();
    for (int i = 0; i < tables; ++i)
      Filled(client, Counter(absl::StrCat("t", i)), 20);
    Must(client.Save("s"));
    Must(client.Restore("s"));
    EXPECT_EQ(Must(Must(client.OpenTable("t0")).Size()), 20);
    // etcd 3.5 makes its file longer than what it has written.
    struct stat file = {};
    ASSERT_EQ(stat(cluster.files.Path("etcd/member/snap/db").c_str(), &file),
              0);
    EXPECT_LT(file.st_blocks * 512, 4 << 20);
  }
}

TEST(Elastic, AFullClusterEvictsAlikeOnEveryCopy) {
  ElasticCluster cluster(
      {.servers = 2, .data_dirs = false, .flags = {"--memory-limit=192MiB"}});
  TableConfig config = Counter("t", 256);
  config.retention.eviction = Eviction::kLru;
  const Table table = Must(cluster.Connect().CreateTable(config));
  Keys keys(1000);
  for (Key first = 0; first < 250'000; first += keys.size()) {
    std::iota(keys.begin(), keys.end(), first);
    Must(AddOne(table, keys));
  }
  EXPECT_LT(Must(table.Size()), 150'000);
  EXPECT_EQ(Rows(table, {keys.back()})[0], 1);
  cluster.ExpectAlike();
}

TEST(Elastic, AFullClusterHoldsTwiceAsMuchOnceHalfItsSlotsHaveMoved) {
  ElasticCluster cluster({.servers = 1,
                          .replicas = 1,
                          .data_dirs = false,
                          .flags = {"--memory-limit=128MiB"}});
  const Client client = cluster.Connect();
  std::vector<Table> tables;
  tables.reserve(26);
  for (int i = 0; i < 26; ++i)
    tables.push_back(
        Must(client.CreateTable(Counter(absl::StrCat("t", i), 32))));
  Key next = 0;
  const auto fill = [&] {
    const auto has_room = [&](const Table& table) {
      return AddOne(table, Range(200, next)).ok();
    };
    while (std::ranges::count_if(tables, has_room) > 0) next += 200;
    uint64_t rows = 0;
    for (const Table& table : tables) rows += Must(table.Size());
    return rows;
  };
  const uint64_t alone = fill();
  cluster.Add();
  cluster.AwaitSettled();
  WaitUntil([&] {
    return std::ranges::all_of(
        cluster.Describe(), [](const ServerInfo& server) {
          return server.status.ok() && !server.memory_full;
        });
  });
  EXPECT_GT(fill(), alone * 18 / 10);
}

TEST(Elastic, AComparisonFindsACopyThatDiffers) {
  ElasticCluster cluster({.servers = 2});
  const Table table = Filled(cluster.Connect(), Counter("t"));
  Must(table.Assign(Keys{7}, Floats{1234.5F}));
  // Nothing that a client can do makes them differ, so this changes memory.
  const std::string process = absl::StrCat("/proc/", cluster[0].process->pid());
  std::fstream memory(process + "/mem",
                      std::ios::in | std::ios::out | std::ios::binary);
  if (!memory) GTEST_SKIP() << "a child's memory cannot be opened here";
  std::ifstream maps(process + "/maps");
  const float weight = 1234.5F;
  const std::string_view wanted(reinterpret_cast<const char*>(&weight),
                                sizeof(weight));
  for (std::string line; std::getline(maps, line);) {
    const uint64_t first = std::stoull(line, nullptr, 16);
    const uint64_t size =
        std::stoull(line.substr(line.find('-') + 1), nullptr, 16) - first;
    // Rows are in regions of whole huge pages.
    if (first % (2 << 20) != 0 || size < (2 << 20) ||
        line.find("rw-p") == std::string::npos)
      continue;
    std::string page(2 << 20, 0);
    memory.seekg(static_cast<std::streamoff>(first))
        .read(page.data(), std::ssize(page));
    if (const size_t at = page.find(wanted); at != std::string::npos)
      memory.seekp(static_cast<std::streamoff>(first + at)).put(1).flush();
    memory.clear();
  }
  EXPECT_TRUE(Ends(
      Command(cluster, "status --compare"), 1,
      absl::StrCat("Slot ", SlotOf(7, ElasticCluster::kSlots), " differs")));
}

TEST(Elastic, ServersAndEtcdUseTlsAndTokens) {
  const ScratchFiles files;
  const std::string cert = files.Path("cert"), key = files.Path("key");
  ASSERT_TRUE(
      Ends(Shell("openssl req -x509 -newkey=rsa:2048 -nodes -subj=/CN=s "
                 "-addext=subjectAltName=IP:127.0.0.1 -keyout " +
                 key + " -out " + cert),
           0, ""));
  const std::string token = files.Write("token", "a-token-of-some-length\n");
  ElasticCluster cluster(
      {.servers = 2,
       .flags = {"--tls-cert=" + cert, "--tls-key=" + key,
                 "--client-ca=" + cert, "--write-tokens=" + token,
                 "--peer-ca=" + cert, "--peer-token-file=" + token,
                 "--etcd-ca=" + cert, "--etcd-cert=" + cert,
                 "--etcd-key=" + key},
       .etcd_flags =
           absl::StrCat("--client-cert-auth --cert-file=", cert,
                        " --key-file=", key, " --trusted-ca-file=", cert),
       .etcd_scheme = "https://",
       .client = {.credentials = Credentials{cert, "", cert, key, token}}});
  Filled(cluster.Connect(), Counter("t"));
  cluster.ExpectAlike();
  EXPECT_FAILS(
      Client::Connect(cluster.addresses(),
                      {.credentials = Credentials{cert, "", cert, key}}),
      kUnauthenticated, "token");
}

TEST(Elastic, AServerThatAdvertisesAnothersAddressDoesNotJoin) {
  ElasticCluster cluster({.servers = 1, .replicas = 1});
  const Table table = Filled(cluster.Connect(), Counter("t"));
  const LoggedServer impostor({"--etcd=http://" + cluster.etcd_address(),
                               "--cluster=test", "--slots=16", "--replicas=1",
                               "--metrics-listen=127.0.0.1:0",
                               "--advertise=" + cluster[0].address()});
  impostor.AwaitLog("check --advertise");
  EXPECT_TRUE(Ends(Curl(MetricsAddress(impostor.process()) + "/ready"), 0,
                   "not a member of the cluster\n503"));
  EXPECT_TRUE(Ends(Shell("sherwood status --servers " + impostor.address()), 0,
                   impostor.address() + " holds no lease"));
  EXPECT_EQ(Must(table.Size()), 5000);
}

TEST(Elastic, MistakesAreNamed) {
  ElasticCluster cluster({.servers = 1});
  const std::string server =
      "sherwood-server --listen 127.0.0.1:0 --etcd http://" +
      cluster.etcd_address();
  const std::string member = server + " --slots 16 --cluster test";
  EXPECT_TRUE(Ends(Command(cluster, "drain " + cluster[0].address()), 1,
                   "no other server"));
  cluster.Stop(0, SIGTERM);
  const std::string data = " --data-dir " + cluster.data_dir(0);
  for (const auto& [command, code, text] :
       std::vector<std::tuple<std::string, int, std::string>>{
           {server, 2, "--cluster"},
           {member + " --shards 2", 2, "excludes"},
           {member + " --replicas 3", 2, "--slots 16 --replicas 2"},
           {member + " --zone 'a b'", 2, "--zone"},
           {member + " --advertise 0.0.0.0:1", 2, "--advertise"},
           {member + data + " --durability checkpoint", 2, "log or fsync"},
           {"sherwood-server --cluster c --etcd https://localhost:1", 2,
            "--etcd-ca"},
           {"sherwood-server --replicas 2", 2, "--etcd"},
           {absl::StrCat(server, " --slots 16 --cluster other", data), 1,
            "etcd has no key"},
           {"sherwood-server --listen 127.0.0.1:0" + data, 1,
            "belongs to --etcd"}})
    EXPECT_TRUE(Ends(Shell(command), code, text)) << command;
  EXPECT_FAILS(internal::CompareCopies(TestCluster(1).Connect()),
               kFailedPrecondition, "fixed cluster");
}

}  // namespace
}  // namespace sherwood
