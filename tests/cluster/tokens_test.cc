// Who may call what.

#include <future>

#include "proto/methods.h"
#include "proto/table_codec.h"
#include "sherwood/v1/checkpoints.pb.h"
#include "sherwood/v1/feed.pb.h"
#include "tests/support/raw_call.h"
#include "tests/support/secure_cluster.h"

namespace sherwood {
namespace {

// From the .proto files, so that a new method is tried with no change here.
std::map<std::string, std::string> PathsByMethod() {
  std::map<std::string, std::string> paths;
  for (const auto* message :
       {v1::PullRequest::descriptor(), v1::Server::descriptor(),
        v1::SavePlan::descriptor(), v1::Bookmark::descriptor()}) {
    const auto* service = message->file()->service(0);
    for (int i = 0; i < service->method_count(); ++i) {
      const std::string name(service->method(i)->name());
      paths[name] = absl::StrCat("/", service->full_name(), "/", name);
    }
  }
  return paths;
}

class TokensTest : public testing::Test {
 protected:
  std::vector<std::string> Flags() const {
    std::vector<std::string> flags = ours_.ServerFlags(true, false);
    flags.push_back("--checkpoint-dir=" + ours_.files.Path("saves"));
    return flags;
  }

  Credentials WithToken(const std::string& text) const {
    return {.tls_ca = ours_.Of("writer").tls_ca,
            .token_file = text.empty() ? "" : ours_.files.Write("token", text)};
  }

  const TestCredentials ours_;
  const ClientOptions writer_ = {.credentials = ours_.Of("writer")};
  const ClientOptions reader_ = {.credentials = ours_.Of("reader")};
};

TEST_F(TokensTest, EveryMethodNeedsOneAndAReaderMayCallOnlyThoseThatRead) {
  const TestCluster cluster(1, Flags());
  const auto code = [&](const std::string& path,
                        const Credentials& credentials) {
    return SendRaw(cluster.addresses(), path, v1::GetServerRequest(),
                   credentials)
        .code();
  };
  auto paths = PathsByMethod();
  paths["Health"] = "/grpc.health.v1.Health/Check";
  paths["Reflection"] =
      "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
  std::set<std::string> readable;
  for (const auto& [name, path] : paths) {
    EXPECT_EQ(code(path, WithToken("")), absl::StatusCode::kUnauthenticated)
        << name;
    EXPECT_EQ(code(path, WithToken(std::string(64, '0'))),
              absl::StatusCode::kUnauthenticated)
        << name;
    EXPECT_THAT(code(path, ours_.Of("writer")),
                testing::Not(testing::AnyOf(absl::StatusCode::kUnauthenticated,
                                            absl::StatusCode::kPermissionDenied,
                                            absl::StatusCode::kUnimplemented)))
        << name;
    if (code(path, ours_.Of("reader")) != absl::StatusCode::kPermissionDenied)
      readable.insert(name);
  }
  EXPECT_THAT(
      readable,
      testing::ElementsAre(
          "CompareCopies", "DescribeTable", "GetChanges", "GetServer", "Health",
          "ListCheckpoints", "ListGroups", "ListTables", "PreviewShrink",
          "Pull", "PullPooled", "ReadAttached", "Reflection", "Scan", "Walk"));
}

TEST_F(TokensTest, OnlyTheWholeTokenPasses) {
  const TestCluster cluster(1, Flags());
  const auto connect = [&](const std::string& text) {
    return Client::Connect(cluster.addresses(),
                           {.credentials = WithToken(text)})
        .status();
  };
  const std::string token = ours_.Token("writer");
  for (const std::string& near : {token.substr(1), token.substr(0, 63),
                                  token + "0", token.substr(0, 63) + "g"})
    EXPECT_FAILS(connect(near), kUnauthenticated, "does not know this token");
  for (const std::string& same : {token, "\xef\xbb\xbf" + token + "\r\n",
                                  "# Trainers.\r\r \t" + token + " \n\n"})
    EXPECT_EQ(connect(same), absl::OkStatus());
}

TEST_F(TokensTest, AReaderServesThroughARestoreAndChangesNothing) {
  const TestCluster cluster(2, Flags());
  const Client writer = cluster.Connect(writer_);
  const Table written = Must(writer.CreateTable(Counter("t")));
  const Keys keys = Range(100);
  Must(AddOne(written, keys));
  Must(writer.Save("a"));

  const Client reader = cluster.Connect(reader_);
  const Table table = Must(reader.CreateTable(Counter("t")));
  Receipt receipt;
  EXPECT_FAILS(AddOne(table, Range(500'000), &receipt), kPermissionDenied,
               "read-only");
  EXPECT_EQ(receipt.outcome(), Outcome::kNotApplied);
  EXPECT_FAILS(reader.CreateTable(Counter("u")), kPermissionDenied,
               "read-only");
  EXPECT_FAILS(reader.Save("b"), kPermissionDenied, "read-only");
  EXPECT_FAILS(reader.Restore("a"), kPermissionDenied, "read-only");
  EXPECT_EQ(Must(reader.admin().ListCheckpoints()).size(), 1);
  EXPECT_EQ(Must(reader.admin().DescribeTable("t")).rows, 100);
  EXPECT_TRUE(Dump(table) == Dump(written));

  auto restores = std::async(std::launch::async, [&] {
    for (int i = 0; i < 10; ++i) Must(writer.Restore("a"));
  });
  do {
    EXPECT_EQ(Rows(table, keys), Floats(100, 1));
  } while (restores.wait_for(std::chrono::seconds(0)) !=
           std::future_status::ready);
  restores.get();
  Must(AddOne(written, keys));
  EXPECT_EQ(Rows(table, keys), Floats(100, 2));
}

TEST_F(TokensTest, AReaderIsToldOfAHalfMadeTableAndOfALostOne) {
  TestCluster cluster(2, Flags());
  Must(SendRaw(cluster.server(0).address(), method::kCreateTable,
               ToProto(Counter("t")), ours_.Of("writer")));
  ClientOptions hasty = reader_;
  hasty.timeout = std::chrono::seconds(2);
  const absl::Status half = cluster.Connect(hasty).OpenTable("t").status();
  EXPECT_FAILS(half, kPermissionDenied, "half made");
  Must(cluster.Connect(writer_).OpenTable("t"));
  Must(cluster.Connect(reader_).OpenTable("t"));
  cluster.Restart(1);
  EXPECT_FAILS(cluster.Connect(reader_).OpenTable("t"), kDataLoss, "table 't'");
  ClientOptions accepting = reader_;
  accepting.accept_data_loss = true;
  EXPECT_FAILS(cluster.Connect(accepting).OpenTable("t"), kDataLoss,
               "read-only token cannot");
}

TEST_F(TokensTest, ARevokedTokenStopsAnOpenConnectionAndItsWriteCanResume) {
  const LoggedServer server(Flags());
  ClientOptions by_grpc = writer_;
  by_grpc.transport = Transport::kGrpc;
  const Table table = Must(Must(Client::Connect(server.address(), by_grpc))
                               .CreateTable(Counter("t")));
  const std::string other(32, 'n');
  ours_.files.Write("server/write-tokens", "short\n");
  server.AwaitLog("line 1: a token is");
  Must(AddOne(table, {1}));

  // The other file's fault must not keep the token alive.
  ours_.files.Write("server/read-tokens", "");
  server.AwaitLog("read-tokens has no token");
  ours_.files.Write("server/write-tokens", other);
  server.AwaitLog("using the new tokens");
  Must(Client::Connect(server.address(), {.credentials = WithToken(other)}));
  Receipt receipt;
  EXPECT_FAILS(AddOne(table, {1}, &receipt), kUnauthenticated, "does not know");
  EXPECT_EQ(receipt.outcome(), Outcome::kNotApplied);

  ours_.files.Write("server/write-tokens",
                    other + "\n" + ours_.Token("writer"));
  WaitUntil([&] { return receipt.Resume().ok(); });
  EXPECT_EQ(Rows(table, {1}), Floats{2});
}

TEST_F(TokensTest, NoneIsLoggedEvenWithGrpcsTracesOn) {
  const LoggedServer server(Flags(), "GRPC_TRACE=all GRPC_VERBOSITY=debug");
  const std::string unknown(32, 'u');
  Must(Client::Connect(server.address(), writer_));
  EXPECT_FALSE(Must(Client::Connect(server.address(), reader_))
                   .CreateTable(Counter("t"))
                   .ok());
  EXPECT_FALSE(
      Client::Connect(server.address(), {.credentials = WithToken(unknown)})
          .ok());
  server.AwaitLog("the token is read-only");
  for (const std::string& token :
       {ours_.Token("writer"), ours_.Token("reader"), unknown})
    EXPECT_THAT(server.log(),
                testing::Not(testing::HasSubstr(token.substr(0, 12))));
}

}  // namespace
}  // namespace sherwood
