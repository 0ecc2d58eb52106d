#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <future>
#include <list>

#include "client/transport/interruption.h"
#include "tests/support/proxy.h"
#include "tests/support/raw_call.h"
#include "tests/support/raw_lane.h"
#include "tests/support/secure_cluster.h"

namespace sherwood {
namespace {

constexpr char kWithMetrics[] = "--metrics-listen=127.0.0.1:0";

class SharedMemory : public testing::Test {
 protected:
  static Table Open(const std::string& servers, const TableConfig& config,
                    ClientOptions options = {}) {
    if (!options.transport) options.transport = Transport::kAuto;
    return Must(Must(Client::Connect(servers, options)).CreateTable(config));
  }

  // `what` is "lanes", "bytes" or "calls_total".
  double Metric(const ServerProcess& server, const std::string& what) const {
    return Scrape(curl_flags_ + MetricsAddress(server) + "/metrics")
        .at("sherwood_shared_memory_" + what);
  }
  double Calls(const ServerProcess& server) const {
    return Metric(server, "calls_total");
  }

  // Pulls until a pull of these keys has gone by a lane.
  void AwaitLane(const ServerProcess& server, const Table& table,
                 const Keys& keys) const {
    const double before = Calls(server);
    WaitUntil([&] {
      Rows(table, keys);
      return Calls(server) > before;
    });
  }

  // A lane that was offered to one of these pulls would carry a later one.
  void ExpectNoLane(const ServerProcess& server, const Table& table,
                    const Keys& keys) const {
    const double before = Calls(server);
    for (int i = 0; i < 4; ++i) {
      Rows(table, keys);
      EXPECT_EQ(Calls(server), before);
    }
  }

  // The table must have a `dim` of 1.
  static Rope PushOfOne(const std::string& server, const std::string& table,
                        Key key) {
    const float gradient = -1;
    v1::WriteRequest request;
    v1::TablePart& part = *request.add_tables();
    part.set_table_id(TableIdOn(internal::Channel(server), table));
    part.set_key_count(1);
    request.set_keys(&key, sizeof(key));
    request.set_values(&gradient, sizeof(gradient));
    return Encode(request);
  }

  const ScratchFiles files_;
  std::string curl_flags_;
};

TEST_F(SharedMemory, IsChosenByItselfAndGoesWithItsClient) {
  const TestCluster cluster(1, {kWithMetrics});
  const ServerProcess& server = cluster.server(0);
  {
    unsetenv("SHERWOOD_TRANSPORT");
    const Table table = Must(cluster.Connect().CreateTable(Counter("t", 16)));
    const Keys keys = Range(1000);
    AwaitLane(server, table, keys);
    const double before = Calls(server);
    Must(table.Assign(keys, Floats(keys.size() * 16, 2)));
    Must(AddOne(table, keys));
    Must(table.Erase(Keys{0}));
    EXPECT_EQ(Rows(table, {0, 1})[15], 0);
    EXPECT_EQ(Rows(table, {0, 1})[16], 3);
    EXPECT_EQ(Calls(server), before + 5);
    EXPECT_EQ(Metric(server, "lanes"), 1);
    EXPECT_EQ(Metric(server, "bytes"), 256 << 10);
  }
  WaitUntil([&] { return Metric(server, "bytes") == 0; });
  EXPECT_EQ(Metric(server, "lanes"), 0);
}

TEST_F(SharedMemory, TheOptionOrElseTheVariableTurnsItOff) {
  const TestCluster cluster(1, {kWithMetrics});
  const ServerProcess& server = cluster.server(0);
  const Table table =
      Open(server.address(), Counter("t"), {.transport = Transport::kGrpc});
  ExpectNoLane(server, table, {1});
  setenv("SHERWOOD_TRANSPORT", "grpc", 1);
  ExpectNoLane(server, Must(cluster.Connect().OpenTable("t")), {1});
  AwaitLane(server, Open(server.address(), Counter("t")), {1});
  setenv("SHERWOOD_TRANSPORT", "shm", 1);
  EXPECT_FAILS(Client::Connect(server.address()), kInvalidArgument,
               "SHERWOOD_TRANSPORT must be 'auto' or 'grpc', not 'shm'");
  unsetenv("SHERWOOD_TRANSPORT");
}

TEST_F(SharedMemory, GivesTheBitsAndErrorsOfGrpcAsBatchesGrow) {
  const TestCluster cluster(2, {kWithMetrics, "--request-memory=64MiB"});
  const auto open = [&](const char* name, Transport transport) {
    return Open(cluster.addresses(), {name, 32, Adagrad{}, Constant{0.5}},
                {.wire_dtype = Dtype::kFloat16, .transport = transport});
  };
  const Table shared = open("t", Transport::kAuto);
  const Table by_grpc = open("u", Transport::kGrpc);
  std::mt19937_64 random(1);
  for (const size_t count : {100, 10'000, 50'000, 300}) {
    const Keys keys = Range(count);
    AwaitLane(cluster.server(0), shared, keys);
    AwaitLane(cluster.server(1), shared, keys);
    const Floats gradients = RandomFloats(random, count * 32);
    Must(shared.Push(keys, gradients));
    Must(by_grpc.Push(keys, gradients));
    EXPECT_TRUE(Rows(shared, keys) == Rows(by_grpc, keys)) << count;
  }
  EXPECT_TRUE(Dump(shared) == Dump(by_grpc));
  // Each larger lane has taken the place of a smaller one.
  EXPECT_EQ(Metric(cluster.server(0), "lanes"), 1);

  Must(shared.Assign(Keys{7}, Floats(32, 1e6)));
  EXPECT_FAILS(TryRows(shared, {7}), kOutOfRange, "on the wire");
}

TEST_F(SharedMemory, OneCallMixesALocalServerWithOneBehindAProxy) {
  const TestCluster cluster(2, {kWithMetrics});
  Proxy proxy(cluster.server(1).address());
  const Table table = Open(cluster.server(0).address() + "," + proxy.address(),
                           Counter("t", 8));
  const Keys keys = Range(2000);
  AwaitLane(cluster.server(0), table, keys);
  proxy.break_one_in = 20;
  OnThreads(3, [&](int) {
    for (int i = 0; i < 30; ++i) EXPECT_TRUE(AddOne(table, keys).ok());
  });
  proxy.break_one_in = 0;
  EXPECT_TRUE(Rows(table, keys) == Floats(keys.size() * 8, 90));
  EXPECT_GT(Calls(cluster.server(0)), 30);
  EXPECT_EQ(Calls(cluster.server(1)), 0);
  EXPECT_EQ(Metric(cluster.server(1), "lanes"), 0);
}

TEST_F(SharedMemory, ServesClientsOfAUnixSocketAndOfAName) {
  const std::string path = files_.Path("socket");
  const TestCluster cluster(1, {kWithMetrics, "--unix-socket=" + path});
  const ServerProcess& server = cluster.server(0);
  AwaitLane(server, Open("unix:" + path, Counter("t")), {1});
  const uint16_t port = Must(ParseAddress(server.address())).port;
  AwaitLane(server, Open(absl::StrCat("localhost:", port), Counter("t")), {1});
}

TEST_F(SharedMemory, AsksForTheSameTokensOnEveryCall) {
  const TestCredentials ours;
  std::vector<std::string> flags = ours.ServerFlags(true, false);
  flags.emplace_back(kWithMetrics);
  const LoggedServer logged(flags);
  const ServerProcess& server = logged.process();
  curl_flags_ = "--cacert " + ours.Of("reader").tls_ca +
                " -H 'Authorization: Bearer " + ours.Token("reader") +
                "' https://";
  const Table writer =
      Open(server.address(), Counter("t"), {.credentials = ours.Of("writer")});
  const Table reader = Must(
      Must(Client::Connect(server.address(), {.credentials = ours.Of("reader"),
                                              .transport = Transport::kAuto}))
          .OpenTable("t"));
  AwaitLane(server, writer, {1});
  AwaitLane(server, reader, {1});
  EXPECT_FALSE(AskForLane(server.address(), LanePlace(),
                          ours.files.Read("reader/ca.pem"))
                   .ok());

  const double before = Calls(server);
  Receipt receipt;
  EXPECT_FAILS(AddOne(reader, {1}, &receipt), kPermissionDenied, "read-only");
  EXPECT_EQ(receipt.outcome(), Outcome::kNotApplied);
  Must(AddOne(writer, {1}));
  EXPECT_EQ(Calls(server), before + 2);

  ours.files.Write("server/write-tokens", std::string(32, 'n'));
  logged.AwaitLog("using the new tokens");
  EXPECT_FAILS(TryRows(writer, {1}), kUnauthenticated, "does not know");
  EXPECT_FAILS(AddOne(writer, {1}, &receipt), kUnauthenticated, "not know");
  EXPECT_EQ(receipt.outcome(), Outcome::kNotApplied);
  EXPECT_EQ(Metric(server, "lanes"), 2);
  EXPECT_EQ(Rows(reader, {1}), Floats{1});
}

TEST_F(SharedMemory, ATicketOpensOneLaneAndNothingElseOpensAny) {
  const TestCluster cluster(1);
  EXPECT_FALSE(AskForLane(cluster.addresses(), "1/another-host/1").ok());
  const LaneOffer offer = Must(AskForLane(cluster.addresses()));
  LaneOffer forged = offer;
  forged.ticket[1] ^= 1;
  EXPECT_FALSE(RawLane(forged).file.is_open());

  // Connections that say nothing keep nobody out.
  std::vector<LaneSocket> silent;
  WaitUntil([&] {
    while (silent.size() < 400) {
      LaneSocket socket = LaneSocket::Connect(offer.socket_name);
      if (!socket.is_open()) return false;
      silent.push_back(std::move(socket));
    }
    // The server has accepted the last once it has hung up on this one.
    LaneSecret nothing = {};
    return silent[400 - 2 * LaneSocket::kBacklog - 1].Receive(
               BytesIn(nothing)) == 0;
  });
  EXPECT_NE(RawLane(offer).region, nullptr);
  EXPECT_FALSE(RawLane(offer).file.is_open());
}

TEST_F(SharedMemory, AClientThatBreaksTheProtocolLosesOnlyItsLane) {
  const TestCluster cluster(1, {kWithMetrics});
  const Table table = Open(cluster.addresses(), Counter("t"));
  AwaitLane(cluster.server(0), table, {1});
  const auto ask = [&] { return Must(AskForLane(cluster.addresses())); };
  const uint64_t capacity = ask().capacity;
  for (const std::vector<uint64_t>& words :
       {std::vector<uint64_t>{1, capacity + 1},
        {1, UINT64_MAX},
        {kLaneMethods.size(), 0},
        {1},
        {1, 0, 0}}) {
    const RawLane lane(ask());
    lane.socket.Send(std::as_bytes(std::span(words)));
    EXPECT_FALSE(lane.Answer().ok()) << testing::PrintToString(words);
  }

  const RawLane lane(ask());
  const int file = lane.file.get();
  EXPECT_NE(ftruncate(file, 0), 0);
  EXPECT_NE(ftruncate(file, 1 << 30), 0);
  EXPECT_NE(fallocate(file, FALLOC_FL_KEEP_SIZE, 1 << 20, 1 << 20), 0);
  constexpr int kSealFutureWrite = 0x10;  // Older headers lack it.
  EXPECT_NE(fcntl(file, F_ADD_SEALS, kSealFutureWrite), 0);
  lane.region->Discard();
  lane.Send(method::kPush, PushOfOne(cluster.addresses(), "t", 1));
  EXPECT_EQ(Must(lane.Answer()).kind, LaneAnswer::kReply);

  // A client that keeps the file does not keep the server's pages.
  lane.socket.HangUp();
  WaitUntil([&] {
    struct stat status = {};
    return fstat(file, &status) == 0 && status.st_blocks == 0;
  });
  Must(AddOne(table, {1}));
  EXPECT_EQ(Rows(table, {1}), Floats{2});
}

TEST_F(SharedMemory, AClientThatScribblesDuringItsCallsHarmsNobodyElse) {
  const TestCluster cluster(1);
  const Table table = Open(cluster.addresses(), Counter("t", 4));
  const Table own = Open(cluster.addresses(), Counter("scribbled"));
  const Rope push = PushOfOne(cluster.addresses(), "scribbled", 1);
  const RawLane lane(Must(AskForLane(cluster.addresses())));
  const std::span<const std::byte> shared =
      lane.region->View(push.size(), nullptr).strands()[0].bytes;
  const std::jthread scribbler([&](const std::stop_token& stop) {
    auto* bytes = const_cast<volatile std::byte*>(shared.data());
    for (std::mt19937_64 random(1); !stop.stop_requested();) {
      volatile std::byte& byte = bytes[random() % shared.size()];
      const std::byte was = byte;
      byte = static_cast<std::byte>(random());
      std::this_thread::yield();
      byte = was;
    }
  });
  const Keys keys = Range(100);
  int refused = 0;
  int rounds = 0;
  while (rounds < 300 || refused == 0) {
    for (const char* path : kLaneMethods) {
      lane.Send(path, push);
      refused += Must(lane.Answer()).kind == LaneAnswer::kRefused;
    }
    Must(AddOne(table, keys));
    ASSERT_EQ(Rows(table, keys), Floats(keys.size() * 4, ++rounds));
  }
  for (const auto& [key, row] : Dump(own))
    EXPECT_TRUE(std::isfinite(std::bit_cast<float>(row[1])));
}

// The reply comes from the thread that syncs the log, after the lane has gone.
TEST_F(SharedMemory, ClientsThatDieInMidCallLeaveNothingHeld) {
  const TestCluster cluster(1, {kWithMetrics, "--durability=fsync"},
                            files_.folder());
  const Table table = Open(cluster.addresses(), Counter("t"));
  const Rope push = PushOfOne(cluster.addresses(), "t", 2);
  AwaitLane(cluster.server(0), table, {1});
  for (int i = 1; i <= 20; ++i) {
    {
      const RawLane lane(Must(AskForLane(cluster.addresses())));
      lane.Send(method::kPush, push);
      std::this_thread::sleep_for(std::chrono::microseconds(20 * i));
    }
    Must(AddOne(table, {1}));
    EXPECT_EQ(Rows(table, {1})[0], i);
  }
  WaitUntil([&] { return Metric(cluster.server(0), "lanes") == 1; });
}

TEST_F(SharedMemory, PushesApplyOnceThroughKillsAndStopsThatLeaveNothing) {
  TestCluster cluster(1, {kWithMetrics}, files_.folder());
  const Table table = Open(cluster.addresses(), Counter("t", 8));
  const Keys keys = Range(2000);
  std::atomic<int> pushes = 0;
  {
    const auto push = [&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++pushes)
        EXPECT_EQ(AddOne(table, keys), absl::OkStatus());
    };
    const std::jthread one(push), other(push);
    for (const int signal : {SIGKILL, SIGTERM, SIGKILL}) {
      WaitUntil([&] { return Calls(cluster.server(0)) > 10; });
      EXPECT_EQ(cluster.server(0).Stop(signal),
                signal == SIGKILL ? 128 + SIGKILL : 0);
      cluster.Restart(0);
    }
  }
  AwaitLane(cluster.server(0), table, keys);
  EXPECT_TRUE(Rows(table, keys) == Floats(keys.size() * 8, pushes));

  const auto mappings = [] {
    std::vector<std::string> lines;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find("sherwood-lane") != std::string::npos)
        lines.push_back(line);
    }
    return lines;
  };
  // No file system has a name for the memory.
  EXPECT_THAT(
      mappings(),
      testing::AllOf(
          testing::Not(testing::IsEmpty()),
          testing::Each(testing::EndsWith("/memfd:sherwood-lane (deleted)"))));
  const LaneOffer offer = Must(AskForLane(cluster.addresses()));
  cluster.server(0).Stop(SIGKILL);
  EXPECT_FALSE(LaneSocket::Connect(offer.socket_name).is_open());
  cluster.Restart(0);
  Rows(table, keys);
  EXPECT_THAT(mappings(), testing::IsEmpty());
}

// The larger write fits no lane.
TEST_F(SharedMemory, AWriteToADeadServerIsKnownNotToBeApplied) {
  for (const size_t key_count : {1, 100'000}) {
    const TestCluster cluster(1, {kWithMetrics});
    const Table table = Open(cluster.addresses(), Counter("t"),
                             {.timeout = std::chrono::seconds(1)});
    AwaitLane(cluster.server(0), table, {1});
    cluster.server(0).Stop(SIGKILL);
    Receipt receipt;
    EXPECT_FAILS(AddOne(table, Range(key_count), &receipt), kDeadlineExceeded,
                 "refused");
    EXPECT_EQ(receipt.outcome(), Outcome::kNotApplied);
  }
}

TEST_F(SharedMemory, AFrozenServerMeetsTheDeadlineAndHoldsUpNoOther) {
  const TestCluster cluster(2, {kWithMetrics});
  const Table table = Open(cluster.addresses(), Counter("t"),
                           {.timeout = std::chrono::seconds(1)});
  const Keys keys = {cluster.KeyOn(0), cluster.KeyOn(1)};
  AwaitLane(cluster.server(0), table, keys);
  AwaitLane(cluster.server(1), table, keys);
  Freeze(cluster.server(1));
  Receipt receipt;
  EXPECT_FAILS(AddOne(table, keys, &receipt), kDeadlineExceeded,
               cluster.server(1).address() + ": timed out");
  EXPECT_EQ(Rows(table, {keys[0]}), Floats{1});
  kill(cluster.server(1).pid(), SIGCONT);
  Must(receipt.Resume());
  EXPECT_EQ(Rows(table, keys), Floats(2, 1));
}

TEST_F(SharedMemory, ACallThatWaitsOnALaneCanBeInterrupted) {
  const TestCluster cluster(1, {kWithMetrics});
  const Table table = Open(cluster.addresses(), Counter("t"));
  Must(AddOne(table, {2}));
  AwaitLane(cluster.server(0), table, {1});
  Freeze(cluster.server(0));
  {
    const internal::Interruption interruption([] { return true; });
    EXPECT_FAILS(TryRows(table, {1}), kCancelled, "interrupted");
  }
  kill(cluster.server(0).pid(), SIGCONT);
  // The abandoned pull's answer does not reach this one.
  EXPECT_EQ(Rows(table, {2}), Floats{1});
}

TEST_F(SharedMemory, StaysWithinItsBoundAndLeavesTheRestToGrpc) {
  const TestCluster cluster(1, {kWithMetrics, "--request-memory=8MiB"});
  const ServerProcess& server = cluster.server(0);
  const Table table = Open(server.address(), Counter("t", 256));
  const Keys keys = Range(1000);

  // These clients have frozen while they were using their lanes.
  std::list<RawLane> frozen;
  while (frozen.emplace_back(Must(AskForLane(server.address()))).region)
    ASSERT_LE(frozen.size(), 16);
  frozen.pop_back();
  EXPECT_EQ(Metric(server, "bytes"), 4 << 20);
  Must(AddOne(table, keys));
  ExpectNoLane(server, table, keys);

  for (const RawLane& lane : frozen) lane.region->MarkIdle();
  AwaitLane(server, table, keys);
  EXPECT_TRUE(Rows(table, keys) == Floats(keys.size() * 256, 1));
  EXPECT_LE(Metric(server, "bytes"), 4 << 20);
  EXPECT_FALSE(frozen.front().region->Claim());
  EXPECT_TRUE(frozen.back().region->Claim());
}

TEST_F(SharedMemory, GrpcServesWhenTheSystemRefusesTheMemory) {
  const TestCluster cluster(1, {kWithMetrics});
  const rlimit small_files = {4096, 4096};
  ASSERT_EQ(
      prlimit(cluster.server(0).pid(), RLIMIT_FSIZE, &small_files, nullptr), 0);
  const Table table = Open(cluster.addresses(), Counter("t"));
  ExpectNoLane(cluster.server(0), table, {1});
  Must(AddOne(table, {1}));
  EXPECT_EQ(Rows(table, {1}), Floats{1});
}

}  // namespace
}  // namespace sherwood
