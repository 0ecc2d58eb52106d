#include "tests/support/elastic_cluster.h"
#include "tests/support/secure_cluster.h"

namespace sherwood {
namespace {

TEST(UnixSocket, StandsForOneShardAndOutlivesACrash) {
  const ScratchFiles files;
  const std::string path = files.Path("a b%41?#:.sock");
  TestCluster cluster(2, {}, files.folder());
  cluster.Restart(1, {"--unix-socket=" + path});
  const std::string servers =
      "unix:" + path + "," + cluster.server(0).address();
  const Table table =
      Must(Must(Client::Connect(servers)).CreateTable(Counter("t")));
  Must(AddOne(table, Range(1000)));
  cluster.Restart(1, {"--unix-socket=" + path});
  Must(AddOne(table, Range(1000)));
  EXPECT_EQ(Rows(Must(cluster.Connect().OpenTable("t")), Range(1000)),
            Floats(1000, 2));
  EXPECT_FAILS(Client::Connect(servers + "," + cluster.server(1).address()),
               kInvalidArgument, "listed twice");
  EXPECT_EQ(cluster.server(1).Stop(SIGTERM), 0);
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST(UnixSocket, MistakesAreNamedAndRemoveNothing) {
  const ScratchFiles files;
  const TestCluster cluster(1, {"--unix-socket=" + files.Path("taken")});
  const auto serve = [](const std::string& path) {
    return Shell("sherwood-server --listen 127.0.0.1:0 --unix-socket " + path);
  };
  EXPECT_TRUE(
      Ends(serve(files.Path("taken")), 1, "another process serves there"));
  Must(Client::Connect("unix:" + files.Path("taken")));
  EXPECT_TRUE(Ends(serve(files.Write("file", "kept")), 1, "is no socket"));
  EXPECT_EQ(files.Read("file"), "kept");
  EXPECT_TRUE(Ends(serve(files.Path("no/folder")), 1, "No such file"));
  EXPECT_TRUE(
      Ends(serve(files.Path(std::string(108, 'x'))), 2, "1 to 107 bytes"));
  EXPECT_FAILS(Client::Connect("unix:"), kInvalidArgument, "1 to 107 bytes");
  EXPECT_FAILS(Client::Connect("unix:" + files.Path("none"),
                               {.timeout = std::chrono::seconds(1)}),
               kDeadlineExceeded, "No such file");
}

TEST(UnixSocket, NeedsTheSameCredentials) {
  const TestCredentials credentials;
  const std::string path = credentials.files.Path("socket");
  std::vector<std::string> flags = credentials.ServerFlags(true, false);
  flags.push_back("--unix-socket=" + path);
  const TestCluster cluster(1, flags);
  const auto connect = [&](const Credentials& with) {
    return Client::Connect("unix:" + path, {.credentials = with});
  };
  Must(AddOne(
      Must(Must(connect(credentials.Of("writer"))).CreateTable(Counter("t"))),
      {1}));
  EXPECT_FAILS(connect({}), kUnauthenticated, "the server uses TLS");
  EXPECT_FAILS(connect({.tls_ca = credentials.Of("writer").tls_ca}),
               kUnauthenticated, "needs a token");
}

TEST(UnixSocket, TakesThePlaceOfAnElasticServersAddress) {
  const ScratchFiles files;
  ElasticCluster cluster({.servers = 1,
                          .replicas = 1,
                          .flags = {"--unix-socket=" + files.Path("socket")}});
  const Client client = Must(Client::Connect("unix:" + files.Path("socket")));
  cluster[0].front.cut = true;
  const Table table = Must(client.CreateTable(Counter("t")));
  Must(AddOne(table, Range(100)));
  EXPECT_EQ(Rows(table, Range(100)), Floats(100, 1));
  cluster[0].front.cut = false;
}

}  // namespace
}  // namespace sherwood
