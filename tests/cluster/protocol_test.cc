// Speaks to servers as a stock client does, through protobuf's own codec.

#include <cmath>

#include "core/limits.h"
#include "proto/methods.h"
#include "sherwood/v1/admin.pb.h"
#include "sherwood/v1/rows.pb.h"
#include "tests/support/raw_call.h"
#include "tests/support/test_cluster.h"
#include "transport/channel.h"

namespace sherwood {
namespace {

using testing::HasSubstr;

template <typename T>
std::string Bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()),
          values.size() * sizeof(T)};
}

class ProtocolTest : public testing::Test {
 protected:
  absl::StatusOr<std::string> Send(const char* method, const std::string& bytes,
                                   uint32_t shard = 0) {
    const auto owner = std::make_shared<const std::string>(bytes);
    Rope request;
    request.Append(std::span(*owner), owner);
    const absl::StatusOr<Rope> sent =
        SendRaw(channels_[shard], method, request);
    if (!sent.ok()) return sent.status();
    const PooledArray<char> reply = sent->ToArray<char>();
    return std::string(reply.begin(), reply.end());
  }

  template <typename Reply = v1::WriteReply>
  absl::StatusOr<Reply> Call(const char* method,
                             const google::protobuf::Message& request,
                             uint32_t shard = 0) {
    const absl::StatusOr<std::string> bytes =
        Send(method, request.SerializeAsString(), shard);
    if (!bytes.ok()) return bytes.status();
    Reply reply;
    EXPECT_TRUE(reply.ParseFromString(*bytes));
    return reply;
  }

  v1::TableRecord Record(const std::string& name) {
    v1::DescribeTableRequest request;
    request.set_name(name);
    return Must(Call<v1::Table>(method::kDescribeTable, request)).record();
  }

  template <typename Request>
  Request About(const Keys& keys) {
    Request request;
    request.add_tables()->set_table_id(id_);
    request.mutable_tables(0)->set_key_count(
        static_cast<uint32_t>(keys.size()));
    request.set_keys(Bytes(keys));
    return request;
  }

  v1::WriteRequest PushOf(const Keys& keys, const Floats& values) {
    auto request = About<v1::WriteRequest>(keys);
    request.set_values(Bytes(values));
    return request;
  }

  TestCluster cluster_{2};
  internal::Channel channels_[2] = {
      internal::Channel(cluster_.server(0).address()),
      internal::Channel(cluster_.server(1).address())};
  Client client_ = cluster_.Connect();
  Table table_ = Must(client_.CreateTable(Counter("t")));
  uint64_t id_ = Record("t").id();
  Key own_ = cluster_.KeyOn(0);
};

TEST_F(ProtocolTest,
       KeysMayRepeatAndComeInAnyOrderAndEachSlotAnswersForItself) {
  Keys keys = Range(400);
  keys.insert(keys.end(), {own_, own_});
  const v1::WriteReply pushed =
      Must(Call(method::kPush, PushOf(keys, Floats(402, -1))));
  ASSERT_EQ(pushed.failures_size(), 1);
  EXPECT_EQ(pushed.failures(0).code(),
            static_cast<int>(absl::StatusCode::kFailedPrecondition));
  for (const uint32_t slot : pushed.failures(0).slots()) EXPECT_GE(slot, 128);
  for (const uint32_t slot : pushed.applied().slots()) EXPECT_LT(slot, 128);
  Must(Call(method::kPush, PushOf({own_, own_}, {-1, -1})));

  auto pull = About<v1::PullRequest>(keys);
  pull.set_report_found(true);
  const auto pulled = Must(Call<v1::PullReply>(method::kPull, pull));
  Floats rows;
  std::string found;
  for (const Key key : keys) {
    found += static_cast<char>(SlotOf(key, 256) < 128);
    rows.push_back(key == own_ ? 5.F : static_cast<float>(found.back()));
  }
  EXPECT_TRUE(pulled.rows() == Bytes(rows));
  EXPECT_TRUE(pulled.found() == found);
}

TEST_F(ProtocolTest, RoutedKeysMustBeInOrderAndDistinct) {
  Must(client_.CreateTable(Counter("u")));
  Keys own = Range(100);
  std::erase_if(own, [](Key key) { return SlotOf(key, 256) >= 128; });
  const auto [low, high] =
      std::ranges::minmax(own, {}, [](Key key) { return SlotOf(key, 256); });
  const auto push = [&](const Keys& keys, const std::vector<uint16_t>& tables,
                        uint32_t first_count = 2) {
    v1::WriteRequest request = PushOf(Keys(first_count), {-1, -2, -4});
    request.clear_keys();
    request.add_tables()->set_table_id(Record("u").id());
    request.mutable_tables(1)->set_key_count(3 - first_count);
    request.set_routed_keys(Bytes(keys));
    request.set_key_tables(Bytes(tables));
    return Call(method::kPush, request);
  };
  const Key first = low, last = high;
  EXPECT_FAILS(push({last, first, first}, {0, 0, 1}), kInvalidArgument,
               "in order");
  EXPECT_FAILS(push({first, first, last}, {1, 0, 0}), kInvalidArgument,
               "in order");
  EXPECT_FAILS(push({first, first, last}, {0, 2, 0}), kInvalidArgument,
               "index tables");
  EXPECT_FAILS(push({first, first, last}, {0, 0, 1}), kInvalidArgument,
               "twice");
  EXPECT_FAILS(push({first, first, last}, {0, 1, 0}, 1), kInvalidArgument,
               "key counts");
  EXPECT_FAILS(push({first, first, last}, {0, 1}), kInvalidArgument,
               "key_tables has 4 bytes");
  Must(push({first, first, last}, {0, 1, 0}));
  EXPECT_EQ(Rows(table_, {first, last}), (Floats{1, 4}));
  EXPECT_EQ(Rows(Must(client_.OpenTable("u")), {first, last}), (Floats{2, 0}));
}

TEST_F(ProtocolTest, ATableWithNoKeysInACallIsNotNamed) {
  const Table gone = Must(client_.CreateTable(Counter("gone")));
  const Table other = Must(client_.CreateTable(Counter("other")));
  Must(client_.admin().DropTable("gone"));
  const Keys here = {own_}, there = {cluster_.KeyOn(1)};
  Floats first = {-1}, second = {-2};
  Must(client_.Push({{{gone}, {table_, here, first}, {other, there, second}}}));
  Must(client_.Pull({{{gone}, {table_, here, first}, {other, there, second}}}));
  EXPECT_EQ(first, Floats{1});
  EXPECT_EQ(second, Floats{2});
}

TEST_F(ProtocolTest, SixteenBitGradientsAreWidenedAndMustBeFinite) {
  const auto send = [&](const char* path, v1::Dtype dtype, uint16_t half) {
    auto request = About<v1::WriteRequest>({own_});
    request.set_dtype(dtype);
    request.set_values(Bytes(std::vector{half}));
    return Call(path, request);
  };
  EXPECT_FAILS(send(method::kPush, v1::DTYPE_FLOAT16, 0x7c00), kInvalidArgument,
               "infinite");
  EXPECT_FAILS(send(method::kPush, v1::DTYPE_BFLOAT16, 0x7fc0),
               kInvalidArgument, "NaN");
  EXPECT_FAILS(send(method::kAssign, v1::DTYPE_FLOAT16, 0), kInvalidArgument,
               "only a push");
  Must(send(method::kPush, v1::DTYPE_FLOAT16, 0xbc00));
  Must(send(method::kPush, v1::DTYPE_BFLOAT16, 0xc000));
  EXPECT_EQ(Rows(table_, {own_}), Floats{3});
}

TEST_F(ProtocolTest, AScanPagesAndRefusesAnotherProcesssCursor) {
  Must(AddOne(table_, Range(100)));
  v1::ScanRequest request;
  request.set_table_id(id_);
  request.set_max_rows(7);
  size_t rows = 0;
  do {
    const auto page = Must(Call<v1::ScanReply>(method::kScan, request));
    EXPECT_LE(page.keys().size(), 7 * sizeof(Key));
    rows += page.keys().size() / sizeof(Key);
    *request.mutable_cursor() = page.next();
  } while (request.cursor().process() != 0);
  EXPECT_EQ(rows, Must(DescribeServers(cluster_.addresses()))[0].rows);
  EXPECT_FAILS(Call(method::kScan, request), kAborted, "restarted");
}

TEST_F(ProtocolTest, MalformedRequestsAreRefusedAndChangeNothing) {
  const auto push = [&](auto spoil) {
    v1::WriteRequest request = PushOf({own_}, {-1});
    spoil(request);
    return Call(method::kPush, request);
  };
  EXPECT_FAILS(push([](auto& r) { r.set_keys("1234567"); }), kInvalidArgument,
               "keys has 7 bytes");
  EXPECT_FAILS(push([](auto& r) { r.clear_values(); }), kInvalidArgument,
               "values has 0 bytes");
  EXPECT_FAILS(push([](auto& r) { r.set_counts("12"); }), kInvalidArgument,
               "counts has 2 bytes");
  EXPECT_FAILS(
      push([](auto& r) { r.mutable_tables(0)->set_key_count(UINT32_MAX); }),
      kInvalidArgument, "keys has 8 bytes");
  EXPECT_FAILS(
      push([](auto& r) { r.mutable_tables(0)->set_learning_rate(NAN); }),
      kInvalidArgument, "learning_rate");
  EXPECT_FAILS(push([](auto& r) { r.mutable_tables(0)->set_table_id(1); }),
               kDataLoss, "does not have the table");
  EXPECT_FAILS(push([&](auto& r) { r.add_tables()->set_table_id(id_); }),
               kInvalidArgument, "appears twice");
  EXPECT_FAILS(push([](auto& r) { r.set_values(Bytes(Floats{NAN})); }),
               kInvalidArgument, "is NaN");
  EXPECT_FAILS(push([](auto& r) { r.set_slot_map_epoch(2); }),
               kFailedPrecondition, "epoch");
  EXPECT_FAILS(push([](auto& r) { r.set_sequence(2); }), kInvalidArgument,
               "needs a writer");
  EXPECT_FAILS(push([](auto& r) { r.mutable_seen()->add_slots(1); }),
               kInvalidArgument, "differ in length");
  EXPECT_FAILS(push([](auto& r) {
                 for (int i = 0; i < 200'000; ++i)
                   r.mutable_seen()->add_epochs(1);
               }),
               kInvalidArgument, "besides its keys");
  EXPECT_FAILS(
      push([](auto& r) { r.set_values(std::string(kMaxMessageBytes, 0)); }),
      kResourceExhausted, "larger than max");
  EXPECT_FAILS(Call(method::kPush, PushOf({own_, own_}, {3e38F, 3e38F})),
               kInvalidArgument, "infinite");
  EXPECT_FAILS(Call(method::kErase, PushOf({own_}, {1})), kInvalidArgument,
               "must have 0");
  EXPECT_EQ(Must(table_.Size()), 0);

  Must(client_.CreateTable(Counter("wide", 4096)));
  id_ = Record("wide").id();
  EXPECT_FAILS(Call(method::kPull, About<v1::PullRequest>(Range(1'000'000))),
               kInvalidArgument, "the limit is");
}

TEST_F(ProtocolTest, DamagedBytesNeverStopTheServer) {
  const std::pair<const char*, std::string> samples[] = {
      {method::kPush, PushOf({own_, 1, 2}, {1, 2, 3}).SerializeAsString()},
      {method::kPull, About<v1::PullRequest>({own_, 1}).SerializeAsString()},
      {method::kScan, About<v1::PullRequest>({}).SerializeAsString()},
      {method::kCreateTable, Record("t").config().SerializeAsString()},
      {method::kInstallTable, Record("t").SerializeAsString()}};
  std::mt19937_64 random(1);
  int refused = 0;
  for (int i = 0; i < 1500; ++i) {
    auto [method, bytes] = samples[i % std::size(samples)];
    bytes[random() % bytes.size()] = static_cast<char>(random());
    if (i % 3 == 0) bytes.resize(random() % bytes.size());
    if (i % 7 == 0) bytes += bytes;
    const absl::Status status = Send(method, bytes).status();
    ASSERT_FALSE(absl::IsUnavailable(status)) << i;
    refused += status.ok() ? 0 : 1;
  }
  EXPECT_GT(refused, 500);
}

TEST_F(ProtocolTest, UnknownSettingsAreRefused) {
  v1::TableConfig config = Record("t").config();
  config.set_name("u");
  EXPECT_FAILS(Call(method::kCreateTable, config, 1), kFailedPrecondition,
               "only shard 0");
  v1::Optimizer::Sgd& sgd = *config.mutable_optimizer()->mutable_sgd();
  v1::Optimizer::Sgd::GetReflection()->MutableUnknownFields(&sgd)->AddFixed32(
      99, 1);
  EXPECT_FAILS(Call(method::kCreateTable, config), kInvalidArgument,
               "does not know");
}

TEST_F(ProtocolTest, AStepThatMakesNoSenseIsRefused) {
  v1::WriteRequest good =
      PushOf({cluster_.KeyOn(0)}, Floats(Record("t").config().dim(), -1));
  good.set_sequence(SystemMicros());
  v1::Step& step = *good.mutable_step();
  step.mutable_member()->set_group("g");
  step.mutable_member()->set_generation(1);
  step.mutable_member()->set_size(1);
  step.set_number(1);
  step.set_end_slot(UINT32_MAX);
  const auto refuses = [&](const char* cause, auto change) {
    v1::WriteRequest request = good;
    change(*request.mutable_step());
    EXPECT_FAILS(Call(method::kPushStep, request), kInvalidArgument, cause);
  };
  refuses("none of this server's slots",
          [](v1::Step& s) { s.set_first_slot(128); });
  refuses("not in its slots", [](v1::Step& s) { s.set_first_slot(127); });
  refuses("count from 1", [](v1::Step& s) { s.set_number(0); });
  refuses("30 days", [](v1::Step& s) { s.set_wait_ms(UINT64_MAX); });
  refuses("has not joined",
          [](v1::Step& s) { s.mutable_member()->set_generation(0); });
  refuses("no worker 1",
          [](v1::Step& s) { s.mutable_member()->set_worker(1); });
  refuses("disagree", [](v1::Step& s) { s.mutable_member()->set_size(2); });
  EXPECT_FAILS(Call(method::kPush, good), kInvalidArgument, "only PushStep");
  EXPECT_EQ(Must(Call(method::kPushStep, good)).applied().slots_size(), 128);
}

TEST_F(ProtocolTest, OpeningFinishesWhatAnotherClientLeftHalfDone) {
  v1::TableConfig config = Record("t").config();
  config.set_name("half");
  v1::AlterTableRequest alter;
  alter.set_id(Must(Call<v1::TableRecord>(method::kCreateTable, config)).id());
  Must(client_.OpenTable("half"));
  alter.mutable_optimizer()->mutable_sgd()->set_lr(2);
  Must(Call<v1::TableRecord>(method::kAlterTable, alter));
  const Table table = Must(client_.OpenTable("half"));
  Must(AddOne(table, Range(20)));
  EXPECT_EQ(Rows(table, Range(20)), Floats(20, 2));

  v1::DropTableRequest drop;
  drop.set_id(alter.id());
  Must(Call<v1::DropTableReply>(method::kDropTable, drop, 1));
  EXPECT_FAILS(client_.OpenTable("half"), kNotFound, "dropped");
  EXPECT_EQ(Must(client_.admin().ListTables()).size(), 1);
}

// Their messages are small enough to spell out.
TEST_F(ProtocolTest, HealthAndReflectionAnswer) {
  constexpr char kReflection[] =
      "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
  const std::string serving = "\x08\x01";
  EXPECT_EQ(Must(Send("/grpc.health.v1.Health/Check", "")), serving);
  EXPECT_EQ(
      Must(Send("/grpc.health.v1.Health/Check", "\x0a\x10sherwood.v1.Rows")),
      serving);
  EXPECT_THAT(
      Must(Send(kReflection, "\x3a\x01*")),
      AllOf(HasSubstr("sherwood.v1.Rows"), HasSubstr("sherwood.v1.Admin")));
  EXPECT_THAT(Must(Send(kReflection, "\x22\x10sherwood.v1.Rows")),
              HasSubstr("WriteRequest"));
}

}  // namespace
}  // namespace sherwood
