// The whole path against real servers, on the host backend and on a GPU. The
// reference is the CPU client, on tables of its own.

#include <cuda_runtime_api.h>

#include <cmath>

#include "client/cuda/lookup_on.h"
#include "tests/cuda/device_memory.h"
#include "tests/cuda/host_backend.h"
#include "tests/support/test_cluster.h"

namespace sherwood::cuda {
namespace {

using sherwood::Must;
using Offsets = std::vector<int64_t>;

// Never used on the host. On a GPU it is cudaStreamPerThread.
const auto kOtherStream =
    reinterpret_cast<Stream>(2);  // NOLINT(performance-no-int-to-ptr)

// A lookup, and the caller's memory on its device.
struct Trainer {
  Trainer(const Client& client, std::unique_ptr<Backend> device)
      : backend(*device),
        memory(backend),
        lookup(LookupOn(client, std::move(device))) {}

  Feature Unpooled(const Table& table, const Keys& keys) {
    return {table, {memory.Put(keys), std::ssize(keys)}};
  }

  // Pulls one-column rows, and reduces a gradient for them.
  void Backward(const Table& table, const Keys& keys, const Floats& gradient) {
    float* values = memory.Put(gradient);
    float* output = memory.Put(gradient);
    Must(lookup.StartPull({{Unpooled(table, keys)}}, nullptr));
    Must(lookup.FinishPull(Dtype::kFloat32, {{{output, 1}}}, nullptr));
    Must(lookup.Reduce(Dtype::kFloat32, {{{values, 1}}}, nullptr));
  }

  Backend& backend;
  DeviceMemory memory;  // Not while a pull or push is in flight.
  Lookup lookup;
};

class LookupTest : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam() &&
        absl::IsFailedPrecondition(Lookup::Create(client_).status()))
      GTEST_SKIP() << "needs a GPU";
  }

  Trainer NewTrainer() const {
    if (GetParam()) return {client_, std::get<0>(OpenCudaBackend())};
    return {client_, std::make_unique<HostBackend>(1)};
  }

  TestCluster cluster_{2};
  Client client_ = cluster_.Connect();
  Table counter_ = Must(client_.CreateTable(Counter("counter")));
};
INSTANTIATE_TEST_SUITE_P(On, LookupTest, testing::Bool(), [](const auto& info) {
  return info.param ? "Gpu" : "Host";
});

std::map<Key, uint32_t> Counts(const Table& table) {
  std::map<Key, uint32_t> counts;
  Must(table.Scan([&](const ScanPage& page) {
    for (size_t i = 0; i < page.keys.size(); ++i)
      counts[page.keys[i]] = page.counts[i];
    return true;
  }));
  return counts;
}

TEST_P(LookupTest, KernelsRead16BitRowsAsTheyCameOverTheWire) {
  const Keys keys = {5, 9, 5, 1, 7, 9, 9, 3};
  const Offsets offsets = {0, 1, 1, 8};
  for (const Dtype wire : {Dtype::kFloat16, Dtype::kBfloat16}) {
    client_ = cluster_.Connect({.wire_dtype = wire});
    Trainer trainer = NewTrainer();
    std::vector<Feature> features;
    std::vector<Matrix> outputs;
    std::vector<Floats> expected;
    for (const uint32_t dim : {3, 12, 16}) {
      const Table table = Must(client_.CreateTable(
          {absl::StrCat("t", dim), dim, Sgd(), Normal{0, 1}}));
      Floats& rows = expected.emplace_back(3 * dim);
      Must(table.Pull(keys, rows, PullMode::kTraining,
                      {{Pooling::kMean, offsets}}));
      features.push_back({table,
                          {trainer.memory.Put(keys), 8, Pooling::kMean,
                           trainer.memory.Put(offsets), 3}});
      outputs.push_back({trainer.memory.Put(Floats(rows.size(), NAN)), dim});
    }
    Must(trainer.lookup.StartPull(features, nullptr));
    Must(trainer.lookup.FinishPull(Dtype::kFloat32, outputs, nullptr));
    for (size_t i = 0; i < outputs.size(); ++i)
      EXPECT_EQ(trainer.memory.Get(static_cast<float*>(outputs[i].data),
                                   expected[i].size()),
                expected[i]);
  }
}

TEST_P(LookupTest, LookupsTakeAStepTogetherInAGroup) {
  OnThreads(2, [&](uint32_t worker) {
    Trainer trainer = NewTrainer();
    const Group group = Must(client_.JoinGroup({"job", 2, worker}));
    trainer.Backward(counter_, {1, 2 + worker}, {-2, -4});
    Must(trainer.lookup.StartPush(nullptr, {.group = group}));
    Must(trainer.lookup.FinishPush());
    EXPECT_EQ(Rows(counter_, {1, 2, 3}), Floats({2, 2, 2}));
  });
}

TEST_P(LookupTest, TrainsAsTheCpuClientDoes) {
  constexpr size_t kBags = 50;
  constexpr size_t kStride = 16 + 3 + 16 + 3;
  std::vector<Table> tables;  // Two for the GPU, then their twins.
  for (const uint32_t dim : {16, 3, 16, 3}) {
    tables.push_back(
        Must(client_.CreateTable({absl::StrCat("t", tables.size()), dim,
                                  Adagrad{0.1F, 1e-6F, 1}, Normal{0, 1}, 7})));
  }
  constexpr Pooling kModes[] = {Pooling::kSum, Pooling::kMean, Pooling::kNone,
                                Pooling::kSum};
  Trainer trainer = NewTrainer();
  std::mt19937_64 random(1);
  for (int step = 0; step < 8; ++step) {
    struct {
      Keys keys;
      Offsets offsets = {0};
      Floats weights, rows, gradients;
    } host[4];
    const Floats gradient = RandomFloats(random, kBags * kStride);
    float* device_output = trainer.memory.Put(Floats(kBags * kStride, NAN));
    const float* device_gradient = trainer.memory.Put(gradient);
    std::vector<Feature> features;
    std::vector<Matrix> outputs;
    std::vector<ConstMatrix> gradients;
    std::vector<PullBatch> pulls;
    std::vector<PushBatch> pushes;
    for (size_t f = 0, column = 0; f < 4; column += tables[f++].dim()) {
      auto& [keys, offsets, weights, rows, own_gradients] = host[f];
      const bool pooled = kModes[f] != Pooling::kNone;
      for (size_t bag = 0; bag < kBags; ++bag) {
        for (uint64_t n = pooled ? random() % 7 : 1; n > 0; --n)
          keys.push_back(random() % 100);
        offsets.push_back(std::ssize(keys));
        std::copy_n(&gradient[bag * kStride + column], tables[f].dim(),
                    std::back_inserter(own_gradients));
      }
      if (!pooled) offsets.clear();
      if (f == 3) weights = RandomFloats(random, keys.size());
      rows.resize(own_gradients.size());
      features.push_back(
          {tables[f % 2],
           {trainer.memory.Put(keys), std::ssize(keys), kModes[f],
            trainer.memory.Put(offsets), pooled ? int64_t{kBags} : 0,
            trainer.memory.Put(weights)}});
      outputs.push_back({device_output + column, kStride});
      gradients.push_back({device_gradient + column, kStride});
      pulls.push_back(
          {tables[2 + f % 2], keys, rows, {{kModes[f], offsets, weights}}});
      pushes.push_back({tables[2 + f % 2],
                        keys,
                        own_gradients,
                        {{kModes[f], offsets, weights}}});
    }

    Must(trainer.lookup.StartPull(features, kOtherStream));
    Must(trainer.lookup.FinishPull(Dtype::kFloat32, outputs, nullptr));
    Must(trainer.lookup.Reduce(Dtype::kFloat32, gradients, kOtherStream));
    Must(trainer.lookup.StartPush(nullptr));
    Must(trainer.lookup.FinishPush());
    Must(client_.Pull(pulls));
    Must(client_.Push(pushes));

    const Floats output = trainer.memory.Get(device_output, kBags * kStride);
    for (size_t f = 0, column = 0; f < 4; column += tables[f++].dim()) {
      for (size_t i = 0; i < host[f].rows.size(); ++i) {
        // Pulls give the same bits. Pushes add in another order.
        ASSERT_NEAR(output[i / tables[f].dim() * kStride + column +
                           i % tables[f].dim()],
                    host[f].rows[i], step == 0 ? 0 : 1e-5);
      }
    }
  }
  for (const size_t t : {0, 1})
    EXPECT_EQ(Counts(tables[t]), Counts(tables[t + 2]));
}

TEST_P(LookupTest, GradientsCanBeAccumulatedAndChangedBeforeThePush) {
  Trainer trainer = NewTrainer();
  trainer.Backward(counter_, {8, 3, 8}, {-1, -2, -4});
  Must(trainer.lookup.Reduce(Dtype::kFloat32,
                             {{{trainer.memory.Put(Floats{-10, -20, -40}), 1}}},
                             nullptr));
  const Gradients gradients = trainer.lookup.gradients();
  ASSERT_EQ(gradients.tables.size(), 1);
  EXPECT_EQ(
      trainer.memory.Get(gradients.tables[0].keys, gradients.tables[0].size),
      (Keys{8, 3}));
  EXPECT_EQ(trainer.memory.Get(gradients.tables[0].counts, 2),
            (std::vector<uint32_t>{2, 1}));
  EXPECT_EQ(trainer.memory.Get(gradients.values, gradients.value_count),
            (Floats{-55, -22}));
  EXPECT_EQ(Must(counter_.Size()), 0);

  trainer.memory.Copy(gradients.values, Floats{-6}.data(), sizeof(float));
  Must(trainer.lookup.StartPush(nullptr, {0.5F}));
  Must(trainer.lookup.FinishPush());
  EXPECT_EQ(Rows(counter_, {8, 3}), (Floats{3, 11}));
  EXPECT_FAILS(trainer.lookup.StartPush(nullptr), kFailedPrecondition,
               "not been pushed");
}

// Adagrad's first step is the whole rate, so a second step would show.
TEST_P(LookupTest, SeveralBatchesMakeOneStep) {
  const Table table =
      Must(client_.CreateTable({"t", 1, Adagrad{.lr = 1}, Constant{0}}));
  Trainer first = NewTrainer();
  {
    Trainer second = NewTrainer();
    first.Backward(table, {1, 2}, {-1, -1});
    second.Backward(table, {2, 3}, {-1, -1});
    EXPECT_FAILS(first.lookup.StartPush(nullptr, {.others = {{&first.lookup}}}),
                 kInvalidArgument, "twice");
    Must(first.lookup.StartPush(nullptr, {.others = {{&second.lookup}}}));
  }
  Must(first.lookup.FinishPush());
  EXPECT_EQ(Rows(table, {1, 2, 3}), Floats(3, 1));
  EXPECT_EQ(Counts(table)[2], 2);
}

TEST_P(LookupTest, TheNextPullIsInFlightWhileThisBatchComputes) {
  Must(counter_.Assign(Keys{1, 2}, Floats{10, 20}));
  Trainer now = NewTrainer();
  Trainer next = NewTrainer();
  float* now_output = now.memory.Put(Floats(1));
  float* next_output = next.memory.Put(Floats(1));
  const Feature next_feature = next.Unpooled(counter_, {2});
  Must(now.lookup.StartPull({{now.Unpooled(counter_, {1})}}, nullptr));
  Must(now.lookup.FinishPull(Dtype::kFloat32, {{{now_output, 1}}}, nullptr));

  // With the servers frozen, nothing here may wait for them.
  for (const uint32_t shard : {0, 1})
    kill(cluster_.server(shard).pid(), SIGSTOP);
  Must(next.lookup.StartPull({&next_feature, 1}, kOtherStream));
  Must(now.lookup.Reduce(Dtype::kFloat32, {{{now_output, 1}}}, nullptr));
  EXPECT_EQ(now.memory.Get(now.lookup.gradients().values, 1)[0], 10);
  Must(now.lookup.StartPush(nullptr));
  for (const uint32_t shard : {0, 1})
    kill(cluster_.server(shard).pid(), SIGCONT);

  Must(next.lookup.FinishPull(Dtype::kFloat32, {{{next_output, 1}}}, nullptr));
  Must(now.lookup.FinishPush());
  EXPECT_EQ(next.memory.Get(next_output, 1)[0], 20);
  EXPECT_EQ(Rows(counter_, {1})[0], 0);
}

// Each call follows the last on another stream, which is held up.
TEST_P(LookupTest, CallsOnDifferentStreamsKeepTheirOrder) {
  if (!GetParam()) GTEST_SKIP() << "the host backend has no streams to hold up";
  std::array<cudaStream_t, 2> streams = {};
  for (cudaStream_t& stream : streams)
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking),
              cudaSuccess);
  const auto held_up = [](cudaStream_t stream) {
    const auto sleep = [](void*) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    };
    EXPECT_EQ(cudaLaunchHostFunc(stream, sleep, nullptr), cudaSuccess);
    return stream;
  };
  Must(counter_.Assign(Keys{1}, Floats{-10}));
  {
    Trainer trainer = NewTrainer();
    const Feature feature = trainer.Unpooled(counter_, {1, 1});
    float* rows = trainer.memory.Put(Floats(2));
    Lookup& lookup = trainer.lookup;
    // The first step allocates, which may synchronize.
    for (int step = 0; step < 3; ++step) {
      Must(lookup.StartPull({&feature, 1}, held_up(streams[0])));
      Must(lookup.FinishPull(Dtype::kFloat32, {{{rows, 1}}},
                             held_up(streams[1])));
      Must(lookup.Reduce(Dtype::kFloat32, {{{rows, 1}}}, streams[0]));
      Must(lookup.StartPush(streams[1], {0.25F}));
      Must(lookup.FinishPush());
    }
  }
  EXPECT_EQ(Rows(counter_, {1})[0], -1.25F);  // Each step halves it.
  for (cudaStream_t stream : streams)
    EXPECT_EQ(cudaStreamDestroy(stream), cudaSuccess);
}

TEST_P(LookupTest, ThePaddingKeyGetsNoRow) {
  Trainer trainer = NewTrainer();
  float* values = trainer.memory.Put(Floats{-1, NAN, -2});
  float* output = trainer.memory.Put(Floats(3));
  Must(trainer.lookup.StartPull({{trainer.Unpooled(counter_, {1, 0, 2})}},
                                nullptr, PullMode::kTraining, 0));
  Must(trainer.lookup.FinishPull(Dtype::kFloat32, {{{output, 1}}}, nullptr));
  Must(trainer.lookup.Reduce(Dtype::kFloat32, {{{values, 1}}}, nullptr));
  Must(trainer.lookup.StartPush(nullptr));
  Must(trainer.lookup.FinishPush());
  EXPECT_EQ(Rows(counter_, {1, 2}), (Floats{1, 2}));
  EXPECT_EQ(Must(counter_.Size()), 2);
}

TEST_P(LookupTest, AStreamThatIsBeingCapturedIsRefused) {
  if (!GetParam()) GTEST_SKIP() << "the host backend has no graphs";
  Trainer trainer = NewTrainer();
  const Feature feature = trainer.Unpooled(counter_, {1});
  cudaStream_t stream = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking),
            cudaSuccess);
  ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal),
            cudaSuccess);
  EXPECT_FAILS(trainer.lookup.StartPull({&feature, 1}, stream),
               kInvalidArgument, "CUDA graph");
  cudaGraph_t graph = nullptr;
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  cudaGraphDestroy(graph);
  cudaStreamDestroy(stream);
}

TEST_P(LookupTest, EmptyBatchesAndEvaluation) {
  Trainer trainer = NewTrainer();
  trainer.Backward(counter_, {}, {});
  Must(trainer.lookup.StartPush(nullptr));
  Must(trainer.lookup.StartPull({}, nullptr));
  Must(trainer.lookup.FinishPull(Dtype::kFloat32, {}, nullptr));

  const Table table = Must(client_.CreateTable({"t", 1, Sgd{}, Constant{5}}));
  float* output = trainer.memory.Put(Floats{NAN});
  for (const PullMode mode : {PullMode::kEvaluation, PullMode::kTraining}) {
    Must(trainer.lookup.StartPull({{trainer.Unpooled(table, {1})}}, nullptr,
                                  mode));
    Must(trainer.lookup.FinishPull(Dtype::kFloat32, {{{output, 1}}}, nullptr));
    EXPECT_EQ(trainer.memory.Get(output, 1)[0],
              mode == PullMode::kTraining ? 5 : 0);
  }
}

TEST_P(LookupTest, FailuresAreStatusesAndTheLookupGoesOn) {
  Trainer trainer = NewTrainer();
  Lookup& lookup = trainer.lookup;
  EXPECT_FAILS(lookup.FinishPull(Dtype::kFloat32, {}, nullptr),
               kFailedPrecondition, "needs a pull");
  EXPECT_FAILS(lookup.FinishPush(), kFailedPrecondition, "needs a push");

  float* output = trainer.memory.Put(Floats{7});
  const Feature bad = {counter_,
                       {trainer.memory.Put(Keys{1}), 1, Pooling::kSum,
                        trainer.memory.Put(Offsets{0, 2}), 1}};
  Must(lookup.StartPull({&bad, 1}, nullptr));
  EXPECT_FAILS(lookup.FinishPull(Dtype::kFloat32, {{{output, 1}}}, nullptr),
               kInvalidArgument, "feature 0: offsets must");
  EXPECT_FAILS(lookup.Reduce(Dtype::kFloat32, {{{output, 1}}}, nullptr),
               kFailedPrecondition, "finished pull");
  EXPECT_EQ(trainer.memory.Get(output, 1)[0], 7);

  trainer.Backward(counter_, {4}, {NAN});
  Must(lookup.StartPush(nullptr));
  EXPECT_FAILS(lookup.StartPull({}, nullptr), kInvalidArgument,
               "push failed: table 'counter', key 4: column 0 is NaN");

  trainer.Backward(counter_, {4}, {-1});
  Must(client_.admin().DropTable("counter"));
  Must(lookup.StartPush(nullptr));
  Receipt receipt;
  EXPECT_FAILS(lookup.FinishPush(&receipt), kNotFound, "dropped");
  EXPECT_FAILS(receipt.Resume(), kNotFound, "not applied");
}

class HostLookupTest : public testing::Test {
 protected:
  absl::Status Step(Lookup& lookup, size_t key_count) {
    keys_ = Range(key_count);  // The host backend's device is the host.
    absl::Status status = lookup.StartPull(
        {{{table_, {keys_.data(), std::ssize(keys_)}}}}, nullptr);
    if (status.ok())
      status =
          lookup.FinishPull(Dtype::kFloat32, {{{output_.data(), 1}}}, nullptr);
    if (status.ok())
      status =
          lookup.Reduce(Dtype::kFloat32, {{{gradient_.data(), 1}}}, nullptr);
    if (status.ok()) status = lookup.StartPush(nullptr);
    return status.ok() ? lookup.FinishPush() : status;
  }

  TestCluster cluster_{1};
  Client client_ = cluster_.Connect();
  Table table_ = Must(client_.CreateTable(Counter("t")));
  Keys keys_;
  Floats output_ = Floats(2000);
  Floats gradient_ = Floats(2000, -1);
};

TEST_F(HostLookupTest, NothingIsAllocatedOnceWarm) {
  auto owner = std::make_unique<HostBackend>(1);
  const HostBackend& backend = *owner;
  Lookup lookup = LookupOn(client_, std::move(owner));
  Must(Step(lookup, 1000));
  const int warm = backend.allocations;
  for (const size_t keys : {1000, 10, 1400, 900}) Must(Step(lookup, keys));
  EXPECT_EQ(backend.allocations, warm);
}

TEST_F(HostLookupTest, AnyAllocationMayFail) {
  for (int failing = 0;; ++failing) {
    auto backend = std::make_unique<HostBackend>(1);
    backend->failing_allocation = failing;
    Lookup lookup = LookupOn(client_, std::move(backend));
    const absl::Status status = Step(lookup, 100);
    if (status.ok()) {
      EXPECT_GT(failing, 20);
      return;
    }
    EXPECT_FAILS(status, kResourceExhausted, "out of memory");
    Must(Step(lookup, 100));
    ASSERT_EQ(Rows(table_, Range(100)),
              Floats(100, static_cast<float>(failing + 1)));
  }
}

TEST_F(HostLookupTest, APullThatFailsToStartLeavesNoWorkOnItsKeys) {
  keys_ = Range(100);
  const Feature feature = {table_, {keys_.data(), std::ssize(keys_)}};
  for (int failing = 0;; ++failing) {
    auto owner = std::make_unique<HostBackend>(1);
    HostBackend& backend = *owner;
    backend.failing_allocation = failing;
    Lookup lookup = LookupOn(client_, std::move(owner));
    if (lookup.StartPull({&feature, 1}, nullptr).ok()) {
      EXPECT_GT(failing, 10);
      return;
    }
    EXPECT_TRUE(backend.is_idle()) << "allocation " << failing;
  }
}

TEST_F(HostLookupTest, NoGpuIsAStatusThatSaysSo) {
  const absl::StatusOr<Lookup> lookup = Lookup::Create(client_);
  if (lookup.ok()) GTEST_SKIP() << "needs a machine with no GPU";
  EXPECT_TRUE(absl::IsFailedPrecondition(lookup.status()));
  EXPECT_THAT(lookup.status().ToString(),
              testing::ContainsRegex("driver is missing|no GPU"));
}

}  // namespace
}  // namespace sherwood::cuda
