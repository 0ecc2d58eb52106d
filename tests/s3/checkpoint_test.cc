// Real servers and the command, with their checkpoints on S3.

#include <atomic>
#include <numeric>

#include "absl/strings/str_split.h"
#include "tests/s3/s3_support.h"
#include "tests/support/shell.h"

namespace sherwood::s3 {
namespace {

class S3Checkpoints : public SeaweedTest {
 protected:
  TestCluster Cluster(uint32_t shards) {
    return TestCluster(shards, {"--checkpoint-dir=" + url_});
  }

  // A row takes about 2 KiB with its state.
  static Table Trained(const Client& client, size_t rows) {
    const Table table = Must(client.CreateTable({"t", 256, Adagrad{}}));
    Keys keys(rows);
    std::iota(keys.begin(), keys.end(), 0);
    Must(AddOne(table, keys));
    return table;
  }

  static Names Complete(const Client& client) {
    Names names;
    for (const CheckpointInfo& info : Must(client.admin().ListCheckpoints()))
      if (info.status.ok()) names.push_back(info.name);
    return names;
  }
};

TEST_F(S3Checkpoints, AChainIsSavedRestoredElsewhereExportedAndDeleted) {
  const TestCluster two = Cluster(2);
  const Client client = two.Connect();
  const Table table = Trained(client, 6000);
  const std::string attachment = Noise(9 * kMiB);
  Must(client.Save("base"));
  Must(AddOne(table, {1, 2, 1 << 20}));
  Must(table.Erase(Keys{3}));
  const CheckpointInfo next = Must(
      client.Save("next", {.incremental = true, .attachment = attachment}));
  EXPECT_EQ(next.tables[0].base, "base");

  const TestCluster three = Cluster(3);
  const Client other = three.Connect();
  Must(other.Restore("next"));
  const Table restored = Must(other.OpenTable("t"));
  EXPECT_TRUE(Must(other.admin().ReadAttachment("next")) == attachment);
  EXPECT_EQ(Complete(other), (Names{"base", "next"}));

  EXPECT_TRUE(Ends(Shell("sherwood verify " + url_ + "/next"), 0, ""));
  const std::string command =
      "sherwood --servers " + two.addresses() + " export t ";
  EXPECT_TRUE(Ends(Shell(command + home_.Path("live.tsv")), 0, ""));
  EXPECT_TRUE(Ends(Shell(command + home_.Path("kept.tsv") +
                         " --from-checkpoint " + url_ + "/next"),
                   0, ""));
  const auto lines = [&](const char* file) -> std::set<std::string> {
    return absl::StrSplit(home_.Read(file), '\n', absl::SkipEmpty());
  };
  EXPECT_GE(lines("kept.tsv").size(), 6000);
  EXPECT_TRUE(lines("kept.tsv") == lines("live.tsv"));

  // A further step agrees only if the optimizer's state has come back too.
  for (const Table& each : {table, restored}) Must(AddOne(each, {1, 3, 5}));
  EXPECT_TRUE(Dump(restored) == Dump(table));

  EXPECT_FAILS(other.admin().DeleteCheckpoint("base"), kFailedPrecondition,
               "increment");
  Must(other.admin().DeleteCheckpoint("next"));
  Must(other.admin().DeleteCheckpoint("base"));
  EXPECT_THAT(Curl("?list-type=2&prefix=" + prefix_),
              testing::Not(testing::HasSubstr("<Key>")));
  EXPECT_FAILS(other.Restore("base"), kNotFound, url_);
  EXPECT_TRUE(Ends(Shell("sherwood verify " + url_ + "/base"), 4, url_));
}

TEST_F(S3Checkpoints, AnOverwriteLeavesOnlyTheNewFiles) {
  const TestCluster cluster = Cluster(2);
  const Client client = cluster.Connect();
  const Table table = Trained(client, 10);
  Must(client.Save("a"));
  const Names before = Must(store_->List("a"));
  Must(AddOne(table, {77}));
  const auto rows = Dump(table);
  EXPECT_FAILS(client.Save("a"), kAlreadyExists, url_);
  Must(client.Save("a", {.overwrite = true}));
  EXPECT_EQ(Must(store_->List("a")).size(), before.size());
  Must(AddOne(table, {78}));
  Must(client.Restore("a"));
  EXPECT_EQ(Dump(table), rows);
}

TEST_F(S3Checkpoints, TheListHasThoseBeyondTheFirstPage) {
  OnThreads(4, [&](int thread) {
    for (int i = thread; i < 1000; i += 4)
      Must(store_->Put({absl::StrCat("n=", i), "foreign"}, {}, ""));
  });
  const TestCluster cluster = Cluster(1);
  const Client client = cluster.Connect();
  Trained(client, 10);
  for (const char* name : {"a", "z"}) Must(client.Save(name));
  EXPECT_EQ(Complete(client), (Names{"a", "z"}));
}

TEST_F(S3Checkpoints, ASaveAndARestoreOutliveLostRepliesAndAStall) {
  const HttpProxy proxy(
      server_address(), OnFirstTry([](HttpProxy::Exchange& exchange) {
        exchange.Forward();
        return exchange.Is("PUT", "partNumber=1&") ? exchange.Stall() : "";
      }));
  Set("AWS_ENDPOINT_URL", "http://" + proxy.address());
  const TestCluster cluster = Cluster(2);
  const Client client = cluster.Connect();
  const Table table = Trained(client, 6000);
  const auto rows = Dump(table);
  Must(client.Save("a", {.attachment = "dense"}));
  Must(AddOne(table, {1}));
  Must(client.Restore("a"));
  EXPECT_TRUE(Dump(table) == rows);
}

TEST_F(S3Checkpoints, AFailedSaveLeavesNothing) {
  const HttpProxy proxy(server_address(), [](HttpProxy::Exchange& exchange) {
    return exchange.Is("PUT", "partNumber=2&")
               ? HttpProxy::Error(403, "QuotaExceeded")
               : exchange.Forward();
  });
  Set("AWS_ENDPOINT_URL", "http://" + proxy.address());
  const TestCluster cluster = Cluster(2);
  const Client client = cluster.Connect();
  Trained(client, 6000);
  EXPECT_FAILS(client.Save("a"), kFailedPrecondition, "QuotaExceeded");
  EXPECT_TRUE(Must(client.admin().ListCheckpoints()).empty());
  EXPECT_FAILS(store_->List("a"), kNotFound, "");
  EXPECT_FALSE(HasUploads());
}

TEST_F(S3Checkpoints, AKilledServerLeavesNoCheckpointAndTheNextSaveClearsUp) {
  std::atomic<bool> is_stalling = true;
  HttpProxy proxy(server_address(), [&](HttpProxy::Exchange& exchange) {
    return is_stalling && exchange.Is("PUT", "partNumber=2&")
               ? exchange.Stall()
               : exchange.Forward();
  });
  Set("AWS_ENDPOINT_URL", "http://" + proxy.address());
  const TestCluster doomed = Cluster(1);
  const Client first = doomed.Connect();
  Trained(first, 3000);
  Must(first.BeginSave("a"));
  WaitUntil([&] { return proxy.Count("PUT", "partNumber=2&") > 0; });
  doomed.server(0).Stop(SIGKILL);
  is_stalling = false;
  EXPECT_TRUE(HasUploads());

  const TestCluster cluster = Cluster(1);
  const Client client = cluster.Connect();
  EXPECT_EQ(Complete(client), Names{});
  EXPECT_FAILS(client.Restore("a"), kDataLoss, "incomplete");
  Trained(client, 10);
  Must(client.Save("a"));
  EXPECT_EQ(Complete(client), Names{"a"});
  EXPECT_FALSE(HasUploads());
}

TEST_F(S3Checkpoints, NoCredentialIsInALogOrAnError) {
  Set("AWS_ACCESS_KEY_ID", "");
  Set("AWS_SECRET_ACCESS_KEY", "");
  home_.Write(".aws/config",
              "[default]\ncredential_process = cat ~/issued | tee /dev/stderr");
  std::string said;
  for (const std::string& secret : {secret_, secret_ + "-wrong"}) {
    home_.Write("issued", nlohmann::json({{"Version", 1},
                                          {"AccessKeyId", key_},
                                          {"SecretAccessKey", secret}})
                              .dump());
    const auto server = Must(ServerProcess::Start(
        {"sh", "-c", R"(exec "$0" "$@" 2>>~/log)",
         SiblingProgram("sherwood-server"), "--listen=127.0.0.1:0",
         "--in-memory", "--log-level=debug", "--checkpoint-dir=" + url_}));
    const std::string command = "sherwood --servers " + server->address();
    EXPECT_TRUE(Ends(Shell(command + " create t --dim 1"), 0, ""));
    for (const std::string& step :
         {command + " save a", command + " checkpoints",
          "sherwood verify " + url_ + "/a"}) {
      const Ran ran = Shell(step);
      EXPECT_TRUE(secret == secret_ ? Ends(ran, 0, "")
                                    : Ends(ran, 1, "SignatureDoesNotMatch"));
      said += ran.output;
    }
  }
  said += home_.Read("log");
  for (const std::string& credential : {key_, secret_})
    EXPECT_THAT(said, testing::Not(testing::HasSubstr(credential)));
}

}  // namespace
}  // namespace sherwood::s3
