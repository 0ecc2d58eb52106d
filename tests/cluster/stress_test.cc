// Many clients, rude clients and awkward keys, on the smallest server there is.

#include <atomic>
#include <future>
#include <latch>

#include "absl/cleanup/cleanup.h"
#include "core/limits.h"
#include "proto/methods.h"
#include "sherwood/v1/rows.pb.h"
#include "tests/support/proxy.h"
#include "tests/support/raw_call.h"
#include "tests/support/scratch_files.h"
#include "tests/support/test_cluster.h"

namespace sherwood {
namespace {

class Stress : public testing::Test {
 protected:
  // It rethrows what a body throws.
  template <typename Body>
  static void AtOnce(int count, Body body) {
    std::vector<std::future<void>> running(count);
    for (int i = 0; i < count; ++i)
      running[i] = std::async(std::launch::async, body, i);
    for (auto& each : running) each.get();
  }

  const ScratchFiles files_;
  const TestCluster cluster_{1,
                             {"--memory-limit=128MiB", "--slots=16",
                              "--checkpoint-dir=" + files_.folder()}};
  const Client client_ = cluster_.Connect();
};

TEST_F(Stress, TwoHundredClientsAtOnceCountExactly) {
  constexpr int kClients = 200;
  const Keys keys = Range(300);
  std::latch connected(kClients);
  AtOnce(kClients, [&](int) {
    const auto client = Client::Connect(cluster_.addresses());
    connected.arrive_and_wait();
    const Table table = Must(Must(client).CreateTable(Counter("t", 128)));
    for (int pushes = 1; pushes <= 2; ++pushes) {
      Must(AddOne(table, keys));
      EXPECT_GE(Rows(table, keys).back(), pushes);
    }
  });
  EXPECT_TRUE(Rows(Must(client_.OpenTable("t")), keys) ==
              Floats(keys.size() * 128, 2 * kClients));
}

// Each call wants all the memory that there is for requests, or for replies.
TEST_F(Stress, ClientsThatVanishInMidCallLeaveNothingHeld) {
  const Table table = Must(client_.CreateTable(Counter("t", 4096)));
  const Keys keys = Range(250);
  int acknowledged = 0;
  for (int round = 0; round < 8; ++round) {
    auto proxy = std::make_unique<Proxy>(cluster_.addresses());
    const Table rude =
        Must(Must(Client::Connect(proxy->address(),
                                  {.timeout = std::chrono::seconds(2)}))
                 .OpenTable("t"));
    // The server's word to go on never arrives, or its reply is never read.
    proxy->stall_replies = true;
    auto call = std::async(std::launch::async, [&] {
      return round % 2 == 0 ? AddOne(rude, Range(250, 1000))
                            : TryRows(rude, keys).status();
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(30 * round));
    proxy = nullptr;
    Must(AddOne(table, keys));
    EXPECT_EQ(Rows(table, keys).back(), ++acknowledged);
    EXPECT_FALSE(call.get().ok());
  }
}

TEST_F(Stress, ClientsThatGiveUpWhileConnectingLeaveNoConnection) {
  const pid_t server = cluster_.server(0).pid();
  const auto open_files = [&] {
    return std::distance(std::filesystem::directory_iterator(
                             absl::StrCat("/proc/", server, "/fd")),
                         {});
  };
  const auto before = open_files();
  kill(server, SIGSTOP);
  for (int i = 0; i < 20; ++i)
    Client::Connect(cluster_.addresses(),
                    {.timeout = std::chrono::milliseconds(30)})
        .IgnoreError();
  kill(server, SIGCONT);
  WaitUntil([&] {
    Must(Client::Connect(cluster_.addresses()));
    return open_files() < before + 5;
  });
}

TEST_F(Stress, AClientThatFreezesInMidCallDelaysOthersButFailsNone) {
  const Table table = Must(client_.CreateTable(Counter("t", 4096)));
  const Keys keys = Range(250);
  Proxy proxy(cluster_.addresses());
  const Table frozen =
      Must(Must(Client::Connect(proxy.address(),
                                {.timeout = std::chrono::minutes(4)}))
               .OpenTable("t"));
  proxy.stall_replies = true;
  auto push =
      std::async(std::launch::async, [&] { return AddOne(frozen, keys); });
  std::this_thread::sleep_for(std::chrono::seconds(1));
  Must(AddOne(table, keys));
  proxy.stall_replies = false;
  Must(push.get());
  EXPECT_TRUE(Rows(table, keys) == Floats(keys.size() * 4096, 2));
}

TEST_F(Stress, ATableIsSavedRestoredAndDroppedUnderLoad) {
  const Keys keys = Range(500);
  const Table bystander = Must(client_.CreateTable(Counter("bystander")));
  std::atomic<int> counted = 0, written = 0;
  std::atomic<bool> ended = false;
  const auto train = [&] {
    const absl::StatusOr<Table> table = client_.OpenTable("t");
    RETURN_IF_ERROR(table.status());
    RETURN_IF_ERROR(AddOne(*table, keys));
    ++written;
    ASSIGN_OR_RETURN(const Floats rows, TryRows(*table, keys));
    for (size_t i = 0; i < rows.size(); i += 8)
      EXPECT_EQ(rows[i], rows[i + 7]) << "half a row";
    return absl::OkStatus();
  };
  const auto await_writes = [&] {
    WaitUntil([&, before = written.load()] { return written > before + 3; });
  };
  AtOnce(4, [&](int thread) {
    while (thread > 0 && !ended) {
      const absl::Status status = train();
      EXPECT_TRUE(status.ok() || absl::IsNotFound(status) ||
                  absl::IsAborted(status))
          << status;
      Must(AddOne(bystander, keys));
      ++counted;
    }
    const absl::Cleanup end = [&] { ended = true; };
    for (int round = 0; thread == 0 && round < 6; ++round) {
      const std::string name = std::to_string(round);
      Must(client_.CreateTable(Counter("t", 8)));
      await_writes();
      EXPECT_EQ(Must(client_.Save(name, {.tables = {"t"}})).tables[0].rows,
                keys.size());
      if (round % 3 == 0) Must(client_.admin().DropTable("t"));
      Must(client_.Restore(name, {.live = round % 3 == 1}));
      await_writes();
      Must(client_.admin().DropTable("t"));
    }
  });
  EXPECT_TRUE(Rows(bystander, keys) ==
              Floats(keys.size(), static_cast<float>(counted)));
}

TEST_F(Stress, SequentialStridedAndCollidingKeysAreLikeAnyOthers) {
  constexpr size_t kKeys = 30'000;
  std::vector<Keys> sets;
  for (const Key stride :
       {Key{1}, Key{1} << 8, Key{1} << 32, Key{1} << 48, Key{1'000'003}}) {
    for (Key& key : sets.emplace_back(Range(kKeys))) key *= stride;
  }
  Keys& of_one_slot = sets.emplace_back();
  for (Key key = 0; of_one_slot.size() < kKeys; ++key) {
    if (SlotOf(key, 16) == 0) of_one_slot.push_back(key);
  }
  for (const Keys& keys : sets) {
    const Table table = Must(client_.CreateTable(Counter("t")));
    Must(AddOne(table, keys));
    EXPECT_TRUE(Rows(table, keys) == Floats(kKeys, 1));
    EXPECT_LT(Must(client_.admin().DescribeTable("t")).bytes, kKeys * 48);
    Must(client_.admin().DropTable("t"));
  }
}

// A scan shows which keys are neighbours in their maps, and these are all that
// is left, in maps that have shrunk.
TEST(CollidingKeys, FromAScanCanBeKeptAndPutBack) {
  const TestCluster cluster(1, {"--slots=1"});
  const Client client = cluster.Connect();
  const Table table = Must(client.CreateTable(Counter("t")));
  Must(AddOne(table, Range(200'000)));
  Keys rest;
  Must(table.Scan([&](const ScanPage& page) {
    rest.insert(rest.end(), page.keys.begin(), page.keys.end());
    return true;
  }));
  const Keys neighbours(rest.begin(), rest.begin() + 9500);
  Must(table.Erase(rest));
  Must(client.admin().ShrinkTable("t", {.min_count = 1}));
  Must(AddOne(table, neighbours));
  Must(client.admin().ShrinkTable("t", {.min_count = 1}));
  EXPECT_TRUE(Rows(table, neighbours) == Floats(neighbours.size(), 1));
  EXPECT_EQ(Must(table.Size()), neighbours.size());
}

TEST_F(Stress, RequestsPastEachLimitAreRefusedWhileOthersAreServed) {
  const Table table = Must(client_.CreateTable(Counter("t", 4096)));
  const uint64_t id = TableIdOn(internal::Channel(cluster_.addresses()), "t");
  const auto pull_of = [&](uint32_t tables, uint32_t keys) {
    v1::PullRequest request;
    for (uint32_t i = 0; i < tables; ++i) {
      request.add_tables()->set_table_id(id);
      request.mutable_tables()->rbegin()->set_key_count(keys);
    }
    request.set_keys(std::string(sizeof(Key) * tables * keys, 0));
    return request;
  };
  v1::PullRequest long_head = pull_of(1, 1);
  for (size_t i = 0; i <= kMaxHeadBytes / 8; ++i)
    long_head.mutable_seen()->add_epochs(1);
  const std::pair<Rope, const char*> refused[] = {
      {Encode(pull_of(1, kMaxMessageBytes / sizeof(Key))), "larger than max"},
      {Encode(pull_of(1, kMaxBulkBytes / sizeof(Key))), "the limit is"},
      {Encode(pull_of(1, kMaxBulkBytes / 4096 / sizeof(float) + 1)),
       "the limit is"},
      {Encode(pull_of(kMaxTables + 1, 0)), "at most 4096 tables"},
      {Encode(long_head), "besides its keys"}};
  AtOnce(20, [&](int thread) {
    const auto& [request, why] = refused[thread % std::size(refused)];
    const internal::Channel own(cluster_.addresses());
    // When many threads connect at once, gRPC now and then fails a first try.
    WaitUntil([&] { return SendRaw(own, method::kGetServer, Rope()).ok(); });
    EXPECT_THAT(SendRaw(own, method::kPull, request).status().ToString(),
                testing::HasSubstr(why));
    Must(AddOne(table, Range(100)));
  });
  EXPECT_EQ(Rows(table, Range(100)).back(), 20);

  absl::Status created;
  for (size_t i = 0; created.ok() && i <= kMaxTables; ++i)
    created = client_.CreateTable(Counter(std::to_string(i))).status();
  EXPECT_FAILS(created, kResourceExhausted, "tables");
  Must(AddOne(table, {0}));
}

// Each is remembered for an hour, in every slot that it wrote to.
TEST(Writers, AreBoundedByTheMemoryLimit) {
  const TestCluster cluster(1, {"--memory-limit=128MiB", "--slots=512"});
  const Table table = Must(cluster.Connect().CreateTable(Counter("t")));
  Must(AddOne(table, {0}));
  const internal::Channel channel(cluster.addresses());
  v1::WriteRequest request;
  request.add_tables()->set_table_id(TableIdOn(channel, "t"));
  request.mutable_tables(0)->set_key_count(1);
  request.set_keys(std::string(sizeof(Key), 0));
  request.set_sequence(SystemMicros());
  v1::WriteReply reply;
  while (reply.failures().empty() && request.writer() < 2000) {
    request.set_writer(request.writer() + 1);
    Must(Decode(Must(SendRaw(channel, method::kErase, Encode(request))),
                kMaxHeadBytes, reply));
  }
  ASSERT_EQ(request.writer(), 1024);
  EXPECT_THAT(reply.failures(0).message(),
              testing::HasSubstr("raise --memory-limit"));
  Must(AddOne(table, {0}));
}

}  // namespace
}  // namespace sherwood
