// Certificates, and the files that hold credentials.

#include "absl/strings/str_join.h"
#include "tests/support/secure_cluster.h"

namespace sherwood {
namespace {

class TlsTest : public testing::Test {
 protected:
  static absl::Status TryConnect(const std::string& servers,
                                 const Credentials& credentials) {
    return Client::Connect(servers, {.credentials = credentials}).status();
  }

  Credentials With(std::string Credentials::* field,
                   const std::string& value) const {
    Credentials credentials = ours_.Of("writer");
    credentials.*field = value;
    return credentials;
  }

  const TestCredentials ours_;
  const ScratchFiles& files_ = ours_.files;
};

TEST_F(TlsTest, LargeBatchesAndRetriesPassThrough) {
  TestCluster cluster(2, ours_.ServerFlags(true, true), files_.Path("data"));
  const Table table = Must(cluster
                               .Connect({.credentials = ours_.Of("writer"),
                                         .transport = Transport::kGrpc})
                               .CreateTable(Counter("t", 64)));
  const Keys keys = Range(50'000);
  Must(AddOne(table, keys));
  cluster.Restart(1);
  Must(AddOne(table, keys));
  EXPECT_TRUE(Rows(table, keys) == Floats(keys.size() * 64, 2));
}

TEST_F(TlsTest, EachMismatchIsNamedWithoutWaitingForTheTimeout) {
  const TestCluster cluster(1, ours_.ServerFlags(false, true));
  const std::string server = cluster.addresses();
  const TestCredentials theirs;
  Must(TryConnect(server, ours_.Of("writer")));
  EXPECT_FAILS(TryConnect(server, {}), kUnauthenticated,
               server + ": the server uses TLS");
  EXPECT_FAILS(TryConnect(server, theirs.Of("writer")), kUnauthenticated,
               "certificate is not trusted");
  EXPECT_FAILS(
      TryConnect(server, With(&Credentials::tls_server_name, "other.test")),
      kUnauthenticated, "not for 'other.test'");
  EXPECT_FAILS(TryConnect(server, {.tls_ca = files_.Path("writer/ca.pem")}),
               kUnauthenticated, "needs a client certificate");
  Credentials stranger = theirs.Of("writer");
  stranger.tls_ca = files_.Path("writer/ca.pem");
  EXPECT_FAILS(TryConnect(server, stranger), kUnauthenticated,
               "refused this client's certificate");
  const TestCluster plain(1);
  EXPECT_FAILS(TryConnect(plain.addresses(), ours_.Of("writer")),
               kUnauthenticated, "the server does not");
}

TEST_F(TlsTest, AnRsaChainWorksOnBothPortsAndExpiresWithItsIntermediate) {
  const std::string script = files_.Write("chain", R"(
      new() { openssl req -config /dev/null -x509 -newkey rsa:2048 -nodes -subj /CN=$1 -keyout $1.key -out $1.pem "${@:2}"; }
      new middle -days 2 -CA authority/cert.pem -CAkey authority/key.pem -addext basicConstraints=CA:true
      new leaf -days 20 -CA middle.pem -CAkey middle.key -addext subjectAltName=IP:127.0.0.1
      cat middle.pem >>leaf.pem)");
  ASSERT_TRUE(
      Ends(Shell("-C " + files_.folder() + " bash -e " + script), 0, ""));
  const Credentials client = {.tls_ca = files_.Path("writer/ca.pem"),
                              .client_cert = files_.Path("leaf.pem"),
                              .client_key = files_.Path("leaf.key")};
  const TestCluster cluster(
      1, {"--tls-cert=" + client.client_cert, "--tls-key=" + client.client_key,
          "--client-ca=" + files_.Path("middle.pem"),
          "--metrics-listen=127.0.0.1:0"});
  Must(TryConnect(cluster.addresses(), client));
  const Scraped samples = Scrape(
      absl::StrCat("--cacert ", client.tls_ca, " --cert ", client.client_cert,
                   " --key ", client.client_key, " https://",
                   MetricsAddress(cluster.server(0)), "/metrics"));
  EXPECT_NEAR(samples.at("sherwood_certificate_expiry_timestamp_seconds"),
              std::time(nullptr) + 2 * 86400, 600);
}

TEST_F(TlsTest, AServerThatIsDownIsStillATimeout) {
  const TestCluster cluster(1, ours_.ServerFlags(true, false));
  cluster.server(0).Stop(SIGKILL);
  EXPECT_FAILS(Client::Connect(cluster.addresses(),
                               {.timeout = std::chrono::milliseconds(300),
                                .credentials = ours_.Of("writer")}),
               kDeadlineExceeded, cluster.addresses());
}

TEST_F(TlsTest, ANewCertificateNeedsNoRestartAndABadOneIsNotUsed) {
  const LoggedServer server(ours_.ServerFlags(true, true));
  const Table table =
      Must(Must(Client::Connect(server.address(),
                                {.credentials = ours_.Of("writer")}))
               .CreateTable(Counter("t")));
  const Credentials by_name = With(&Credentials::tls_server_name, "a.ps.test");
  EXPECT_FAILS(TryConnect(server.address(), by_name), kUnauthenticated,
               "not for");
  ours_.Issue("'*.ps.test'");
  server.AwaitLog("using the new certificates");
  Must(TryConnect(server.address(), by_name));

  files_.Write("server/key.pem", files_.Read("writer/key.pem"));
  server.AwaitLog("is not the key of");
  Must(TryConnect(server.address(), by_name));
  Must(AddOne(table, {1}));
}

TEST_F(TlsTest, OnlyAServerThatTurnsStrangersAwayListensBeyondLoopback) {
  // An address for documentation, which no interface has: a server that may
  // use it gets as far as failing to bind.
  const auto start = [&](const std::vector<std::string>& flags,
                         const std::string& flag) {
    return Shell(absl::StrCat("sherwood-server ", flag, "=192.0.2.1:7440 ",
                              absl::StrJoin(flags, " ")));
  };
  for (const std::string flag : {"--listen", "--metrics-listen"}) {
    EXPECT_TRUE(Ends(start({}, flag), 2, "not a loopback address"));
    EXPECT_TRUE(Ends(start(ours_.ServerFlags(false, false), flag), 2,
                     "not a loopback address"));
    EXPECT_TRUE(
        Ends(start(ours_.ServerFlags(true, false), flag), 1, "cannot listen"));
    EXPECT_TRUE(
        Ends(start(ours_.ServerFlags(false, true), flag), 1, "cannot listen"));
    EXPECT_TRUE(Ends(start({"--insecure"}, flag), 1, "cannot listen"));
  }
}

TEST_F(TlsTest, AServersBadFilesAreNamed) {
  const auto start = [&](const std::string& flags) {
    return Shell("-C " + files_.Path("server") +
                 " sherwood-server --listen 127.0.0.1:0 " + flags);
  };
  const std::string tls = "--tls-cert cert.pem --tls-key key.pem ";
  EXPECT_TRUE(Ends(start("--tls-cert cert.pem"), 2, "--tls-key"));
  EXPECT_TRUE(Ends(start("--write-tokens write-tokens"), 2, "--tls-cert"));
  EXPECT_TRUE(Ends(start("--client-ca ca.pem"), 2, "--tls-cert"));
  EXPECT_TRUE(Ends(start(tls + "--write-tokens ''"), 2, "name is empty"));
  EXPECT_TRUE(
      Ends(Shell("SHERWOOD_CLIENT_CA= sherwood-server --listen 127.0.0.1:0"), 2,
           "--client-ca: the file's name is empty"));
  EXPECT_TRUE(Ends(start("--tls-cert none --tls-key key.pem"), 2,
                   "cannot read none: No such file"));
  EXPECT_TRUE(Ends(start("--tls-cert key.pem --tls-key key.pem"), 2,
                   "key.pem is not a usable certificate"));
  EXPECT_TRUE(Ends(start("--tls-cert cert.pem --tls-key cert.pem"), 2,
                   "cert.pem is not a private key"));
  EXPECT_TRUE(Ends(start("--tls-cert ca.pem --tls-key key.pem"), 2,
                   "key.pem is not the key of ca.pem"));
  EXPECT_TRUE(Ends(start(tls + "--client-ca key.pem"), 2,
                   "key.pem is not a list of certificates"));
  EXPECT_TRUE(Ends(start(tls + "--write-tokens ."), 2, "not a regular file"));
  EXPECT_TRUE(
      Ends(start(tls + "--write-tokens read-tokens --read-tokens read-tokens"),
           2, "--write-tokens has too"));

  EXPECT_TRUE(
      Ends(start("--tls-cert ../writer/cert.pem --tls-key ../writer/key.pem"),
           2, "is not for a server"));
  EXPECT_THAT(start(tls + "--write-tokens " + ours_.Token("writer")).output,
              testing::EndsWith("[error] there is no such file of tokens: give "
                                "its path, and not a token\n"));

  const std::string openssl = "-C " + files_.Path("server") + " openssl ";
  ASSERT_TRUE(Ends(
      Shell(openssl +
            "pkey -in key.pem -aes256 -passout pass:secret -out locked.pem"),
      0, ""));
  EXPECT_TRUE(Ends(start("--tls-cert cert.pem --tls-key locked.pem"), 2,
                   "no passphrase"));
  ASSERT_TRUE(Ends(
      Shell(openssl + "x509 -in cert.pem -key key.pem -days 0 -out old.pem"), 0,
      ""));
  EXPECT_TRUE(Ends(start("--tls-cert old.pem --tls-key key.pem"), 2,
                   "old.pem expired 0 days ago"));
}

TEST_F(TlsTest, AClientsBadFilesAreNamedBeforeItConnects) {
  const auto with = [&](std::string Credentials::* field,
                        const std::string& value) {
    return TryConnect("127.0.0.1:1", With(field, value));
  };
  EXPECT_FAILS(with(&Credentials::tls_ca, ""), kInvalidArgument,
               "only with TLS");
  EXPECT_FAILS(with(&Credentials::client_key, ""), kInvalidArgument,
               "go together");
  EXPECT_FAILS(with(&Credentials::tls_ca, files_.Write("empty", "")),
               kInvalidArgument, "not a list of certificates");
  const auto token = [&](const std::string& text) {
    return with(&Credentials::token_file, files_.Write("token", text));
  };
  const std::string good(16, 'a');
  EXPECT_FAILS(token("# none\n"), kInvalidArgument, "has no token");
  EXPECT_FAILS(token(good + "\n" + good), kInvalidArgument, "has 2 tokens");
  EXPECT_FAILS(token(std::string("\xff\xfe") + good), kInvalidArgument,
               "UTF-16");
  for (const std::string& bad : {good.substr(1), "Bearer " + good,
                                 good + "\x01", std::string(4097, 'a')}) {
    const absl::Status status = token("\r\n" + bad);
    EXPECT_FAILS(status, kInvalidArgument, "line 2: a token is");
    EXPECT_THAT(status.ToString(),
                testing::Not(testing::HasSubstr("aaaaaaaa")));
  }
}

TEST_F(TlsTest, TheCommandAndAnUnchangedTrainerTakeVariables) {
  const TestCluster cluster(2, ours_.ServerFlags(true, true));
  const Credentials writer = ours_.Of("writer");
  const std::map<std::string, std::string> variables = {
      {"SHERWOOD_TLS_CA", writer.tls_ca},
      {"SHERWOOD_TLS_SERVER_NAME", "localhost"},
      {"SHERWOOD_CLIENT_CERT", writer.client_cert},
      {"SHERWOOD_CLIENT_KEY", writer.client_key},
      {"SHERWOOD_TOKEN_FILE", writer.token_file}};
  const std::string command = "sherwood --servers " + cluster.addresses();
  EXPECT_TRUE(Ends(Shell(command + " status"), 5, "refused"));
  for (const auto& [name, value] : variables)
    setenv(name.c_str(), value.c_str(), 1);
  EXPECT_TRUE(Ends(Shell(command + " create t --dim 1"), 0, "sgd"));
  EXPECT_TRUE(Ends(
      Shell(command + " drop t --token-file " + files_.Path("reader/token")), 5,
      "read-only"));
  EXPECT_EQ(Client::Connect(cluster.addresses()).status(), absl::OkStatus());
  EXPECT_FAILS(TryConnect(cluster.addresses(), {}), kUnauthenticated,
               "uses TLS");
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
}

TEST_F(TlsTest, MakingCredentialsAgainKeepsThemAndTheyArePrivate) {
  const std::string before =
      files_.Read("writer/token") + files_.Read("writer/ca.pem");
  ours_.Issue("10.1.2.3 fd00::1 ps-0");
  EXPECT_EQ(files_.Read("writer/token") + files_.Read("writer/ca.pem"), before);
  EXPECT_NE(ours_.Token("writer"), ours_.Token("reader"));
  EXPECT_EQ(Shell("find " + files_.folder() + " -perm /077").output, "");
  EXPECT_TRUE(Ends(
      Shell("openssl x509 -noout -text -in " + files_.Path("server/cert.pem")),
      0, "IP Address:10.1.2.3, IP Address:FD00:0:0:0:0:0:0:1, DNS:ps-0"));
  const std::string cert = files_.Read("server/cert.pem");
  ours_.Issue("10.1.2.3 fd00::1 ps-0");
  EXPECT_EQ(files_.Read("server/cert.pem"), cert);
  const std::string old_token = files_.Read("writer/token");
  std::filesystem::remove(files_.Path("writer/token"));
  ours_.Issue();
  EXPECT_EQ(files_.Read("server/write-tokens"),
            old_token + files_.Read("writer/token"));
  EXPECT_EQ(files_.Read("server/cert.pem"), cert)
      << "no hosts means the same hosts";
  for (const std::string host : {"a:7440", "a,b", "'*.a'"})
    EXPECT_TRUE(
        Ends(Shell("sherwood-credentials " + files_.folder() + " " + host), 2,
             "not a host"));
  for (const char* folder : {"authority", "server"})
    std::filesystem::remove_all(files_.Path(folder));
  EXPECT_TRUE(Ends(Shell("sherwood-credentials " + files_.folder()), 2,
                   "not the authority"));
}

}  // namespace
}  // namespace sherwood
