// What the programs do when they are given no flags, and what they refuse to do
// unasked.

#include "bench/local_etcd.h"
#include "tests/support/scratch_files.h"
#include "tests/support/shell.h"

namespace sherwood {
namespace {

using std::filesystem::perms;

// Runs programs in a working directory of their own.
class Defaults : public testing::Test {
 protected:
  std::unique_ptr<ServerProcess> Start(
      const std::string& command,
      const std::string& ready = "listening on ") const {
    return Must(ServerProcess::Start(
        {"sh", "-c",
         absl::StrCat("cd \"$0\" && PATH=\"$1:$PATH\" exec env ", command,
                      " 2>\"$2\""),
         folder_.folder(), SiblingProgram(""), logs_.Path("log")},
        ready));
  }

  static Table Open(const ServerProcess& server) {
    return Must(
        Must(Client::Connect(server.address())).CreateTable(Counter("t")));
  }

  const ScratchFiles folder_, logs_;
  const std::string server_ =
      "sherwood-server --listen " + RandomLoopbackNetwork() + "1:7441";
};

TEST_F(Defaults, AServerKeepsItsRowsInAPrivateFolderAndSaysWhere) {
  for (int life = 1; life <= 2; ++life) {
    const auto server = Start(server_);
    Must(AddOne(Open(*server), {1}));
    EXPECT_EQ(Rows(Open(*server), {1})[0], life);
    WaitUntil([&] {
      return logs_.Read("log").find(folder_.Path("sherwood-7441")) !=
             std::string::npos;
    });
    server->Stop(SIGKILL);
    if (life == 1)  // As an earlier version left it.
      Shell("chmod -R go+rX " + folder_.Path("sherwood-7441"));
  }
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(folder_.folder()))
    EXPECT_EQ(entry.status().permissions() & ~perms::owner_all, perms::none)
        << entry.path();
}

TEST_F(Defaults, SoDoesUp) {
  const std::string address = TestCluster(1).addresses();  // It is free again.
  const std::string port = address.substr(address.find(':') + 1);
  for (int life = 1; life <= 2; ++life) {
    const auto up = Start("sherwood up --port " + port, "SHERWOOD_SERVERS=");
    Must(AddOne(Open(*up), {1}));
    EXPECT_EQ(Rows(Open(*up), {1})[0], life);
    EXPECT_EQ(up->Stop(SIGINT), 0);
    EXPECT_THAT(logs_.Read("log"), testing::HasSubstr("./sherwood-" + port));
  }
}

TEST_F(Defaults, InMemoryAndPort0LeaveNoFiles) {
  for (const std::string& command :
       {server_ + " --in-memory", "SHERWOOD_IN_MEMORY=1 " + server_,
        std::string("sherwood-server --listen 127.0.0.1:0")}) {
    const auto server = Start(command);
    Must(AddOne(Open(*server), {1}));
    EXPECT_EQ(server->Stop(SIGTERM), 0);
    EXPECT_THAT(logs_.Read("log"), testing::HasSubstr("in memory only"));
  }
  EXPECT_TRUE(folder_.Names().empty());
  for (const std::string program : {"sherwood-server", "sherwood up"})
    EXPECT_TRUE(
        Ends(Shell(program + " --in-memory --data-dir " + folder_.folder()), 2,
             "exclude each other"));
}

TEST_F(Defaults, ADataDirectoryThatIsDeletedStopsWritesAndCanStillBeSaved) {
  const auto server = Start(server_ + " --checkpoint-dir saves");
  const Table table = Open(*server);
  Must(AddOne(table, {1}));
  std::filesystem::remove_all(folder_.Path("sherwood-7441"));
  EXPECT_FAILS(AddOne(table, {1}), kFailedPrecondition, "has been deleted");
  EXPECT_EQ(Rows(table, {1})[0], 1);
  EXPECT_EQ(
      Must(Must(Client::Connect(server->address())).Save("s")).tables[0].rows,
      1);
  EXPECT_EQ(server->Stop(SIGTERM), 1);
}

TEST_F(Defaults, AUrlIsNeverTakenForAFolder) {
  for (const std::string command :
       {"sherwood-server --checkpoint-dir s3:/127.0.0.1/saves",
        "sherwood-server --data-dir gs:/127.0.0.1/data",
        "SHERWOOD_CHECKPOINT_DIR=hdfs://127.0.0.1/saves sherwood up --port 0",
        "sherwood export t file:///rows.txt",
        "sherwood verify gs://127.0.0.1/a"})
    EXPECT_TRUE(
        Ends(Shell("-C " + folder_.folder() + " " + command), 2, "is a URL"))
        << command;
  EXPECT_TRUE(folder_.Names().empty());
}

TEST_F(Defaults, ABadVariableIsRefusedAndNeverIgnored) {
  for (const std::string variable :
       {"THREADS=0", "DURABILITY=fsinc", "LOG_LEVEL=loud", "MEMORY_LIMIT=lots",
        "SLOTS=0", "IN_MEMORY=perhaps"})
    EXPECT_EQ(Shell(absl::StrCat("-C ", folder_.folder(), " SHERWOOD_",
                                 variable, " ", server_))
                  .exit_code,
              2)
        << variable;
}

class SharedCluster : public testing::Test {
 protected:
  // With a terminal, on which `answer` is typed.
  Ran Answering(const std::string& answer, const std::string& arguments) const {
    return Shell(absl::StrCat(
        "SHERWOOD_SERVERS=", cluster_.addresses(), " script -qec 'sherwood ",
        arguments, "' /dev/null <", files_.Write("typed", answer + "\n")));
  }

  const ScratchFiles files_;
  TestCluster cluster_{2, {"--checkpoint-dir=" + files_.Path("saves")}};
  const Client client_ = cluster_.Connect();
  const Table ads_ = Must(client_.CreateTable(Counter("ads")));
};

TEST_F(SharedCluster, OneJobsRestoreRollsBackAnothersWritesOnlyByName) {
  const Table feed = Must(cluster_.Connect().CreateTable(Counter("feed")));
  for (const Table& table : {ads_, feed}) Must(AddOne(table, Range(100)));
  Must(client_.Save("s"));
  Must(client_.Restore("s"));  // It loses no write.
  for (const bool live : {false, true}) {
    for (const Table& table : {ads_, feed}) Must(AddOne(table, {1}));
    EXPECT_FAILS(client_.Restore("s", {.live = live}), kFailedPrecondition,
                 "written since: 'feed'");
    EXPECT_EQ(Rows(ads_, {1})[0], 2);
    Must(client_.Restore("s", {.tables = {"ads"}, .live = live}));
    EXPECT_EQ(Rows(ads_, {1})[0], 1);
    EXPECT_EQ(Rows(feed, {1})[0], 2);
    // This client has no table open.
    Must(cluster_.Connect().Restore("s", {.live = live}));
    EXPECT_EQ(Rows(feed, {1})[0], 1);
  }
}

TEST_F(SharedCluster, AnotherJobsRestoredTableMayGoForwardButNotBack) {
  const Client other = cluster_.Connect();
  const Table feed = Must(other.CreateTable(Counter("feed")));
  for (const char* name : {"first", "second", "third"}) {
    Must(AddOne(feed, Range(100)));
    Must(client_.Save(name));
  }
  Must(other.Restore("second"));
  EXPECT_FAILS(client_.Restore("first"), kFailedPrecondition, "'feed'");
  Must(client_.Restore("third"));
  EXPECT_EQ(Rows(feed, {1})[0], 3);
  Must(feed.Erase(Range(100)));
  EXPECT_FAILS(client_.Restore("third"), kFailedPrecondition, "'feed'");
}

TEST_F(SharedCluster, OnATerminalCommandsSayWhatWillGoAndAsk) {
  Must(AddOne(ads_, Range(10)));
  Must(client_.Save("s"));
  Must(AddOne(ads_, Range(30)));
  for (const auto& [command, said] : std::map<std::string, std::string>{
           {"drop ads", "table 'ads' and its 30 rows"},
           {"shrink ads --min-count 2", "would remove 20 rows"},
           {"restore s", "undo every write"}}) {
    for (const char* answer : {"", "n"})
      EXPECT_TRUE(Ends(Answering(answer, command), 1, said));
  }
  EXPECT_TRUE(
      Ends(Answering("y", "shrink ads --min-count 2 --dry-run"), 0, "20 rows"));
  EXPECT_EQ(Must(ads_.Size()), 30);
  EXPECT_TRUE(
      Ends(Answering("y", "shrink ads --min-count 2"), 0, "Removed 20 rows"));
  EXPECT_TRUE(Ends(Answering("n", "drop ads --yes"), 0, "Dropped"));
}

TEST_F(SharedCluster, AJobRestartsAfterItsTableWasAltered) {
  Must(client_.admin().AlterTable("ads", Retention{.ttl_seconds = 60}));
  Must(client_.Save("s"));
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(Must(cluster_.Connect().CreateTable(Counter("ads")))
                  .config()
                  .retention.ttl_seconds,
              60);
    EXPECT_FAILS(client_.CreateTable({"ads", 1, Sgd{2}, Constant{0}}),
                 kAlreadyExists, "lr=1");
    EXPECT_FAILS(client_.CreateTable(Counter("ads"), {.exist_ok = false}),
                 kAlreadyExists, "'ads' exists");
    Must(client_.admin().DropTable("ads"));
    Must(client_.Restore("s"));
  }
  Must(client_.CreateTable(Counter("new"), {.exist_ok = false}));
}

TEST_F(SharedCluster, AReaderRecoversWhicheverShardWasLoadedAgain) {
  Must(AddOne(ads_, Range(100)));
  Must(client_.Save("s"));
  const Table reader = Must(cluster_.Connect().OpenTable("ads"));
  for (const uint32_t shard : {0, 1, 0}) {
    cluster_.Restart(shard);
    Must(cluster_.Connect().Restore("s", {.live = true}));
    EXPECT_EQ(Rows(reader, Range(100)), Floats(100, 1)) << shard;
    EXPECT_EQ(Must(reader.Size()), 100);
  }
}

}  // namespace
}  // namespace sherwood
