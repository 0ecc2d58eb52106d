// Usage: kernel_test host|gpu [NAME...]
//
// The same cases run on both backends. They use no test library, so that a
// machine with only nvcc and CMake can build them.

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <random>
#include <string_view>

#include "tests/cuda/host_backend.h"
#include "tests/cuda/reference.h"

namespace sherwood::cuda {
namespace {

constexpr int kSkippedExitCode = 77;
constexpr Dtype kDtypes[] = {Dtype::kFloat32, Dtype::kFloat16,
                             Dtype::kBfloat16};

struct Skipped {
  const char* why;
};

// Skewed keys, in bags of up to `longest`.
TestFeature RandomFeature(std::mt19937_64& random, uint32_t table, int bags,
                          int longest, int mode) {
  constexpr Pooling kModes[] = {Pooling::kNone, Pooling::kSum, Pooling::kMean,
                                Pooling::kSum};
  TestFeature feature = {
      .table = table, .pooling = kModes[mode % 4], .offsets = {0}};
  for (int bag = 0; bag < bags; ++bag) {
    for (uint64_t n = random() % (longest + 1); n > 0; --n) {
      const uint64_t range = uint64_t{1} << (random() % 12);
      feature.keys.push_back(Mix64(random() % range));
      if (mode % 4 == 3)
        feature.weights.push_back(static_cast<float>(random() % 2001) / 1000 -
                                  1);
    }
    feature.offsets.push_back(std::ssize(feature.keys));
  }
  if (feature.pooling == Pooling::kNone) feature.offsets.clear();
  return feature;
}

TestBatch RandomBatch(uint64_t seed, const std::vector<uint32_t>& dims,
                      int features, int bags) {
  std::mt19937_64 random(seed);
  TestBatch batch = {.dims = dims, .dtype = kDtypes[seed % 3]};
  for (int f = 0; f < features; ++f) {
    const int longest = random() % 2 == 0 ? 2 : 11;
    batch.features.push_back(RandomFeature(random, f % dims.size(), bags,
                                           longest,
                                           static_cast<int>(random() % 4)));
  }
  return batch;
}

bool Says(const MaybeError& error, std::string_view text) {
  return error && error->kind == Error::kBadInput &&
         error->message.find(text) != std::string::npos;
}

void EveryWidthDtypeAndPooling(Rig& rig) {
  std::mt19937_64 random(1);
  for (const Dtype dtype : kDtypes) {
    TestBatch batch = {
        .dims = {1, 2, 3, 4, 6, 7, 8, 12, 16, 24, 33, 64, 128, 257, 1028, 4096},
        .dtype = dtype};
    for (uint32_t table = 0; table < batch.dims.size(); ++table) {
      for (int mode = 0; mode < 8; ++mode) {
        const int bags = batch.dims[table] > 128 ? 3 : 21;
        batch.features.push_back(
            RandomFeature(random, table, bags, mode < 4 ? 2 : 9, mode));
      }
    }
    rig.Check(batch);
  }
}

void UnalignedAndStridedMatrices(Rig& rig) {
  uint64_t seed = 0;
  for (const int lead : {0, 1, 2, 4, 8}) {
    for (const int gap : {0, 1, 4, 8}) {
      for (int dtype = 0; dtype < 3; ++dtype) {
        TestBatch batch = RandomBatch(seed++, {16, 5, 8}, 5, 17);
        batch.lead = lead;
        batch.gap = gap;
        rig.Check(batch);
      }
    }
  }
}

void BatchesThatGrowAndShrink(Rig& rig) {
  for (const int bags : {1, 300, 7, 2500, 0, 1025})
    rig.Check(RandomBatch(bags, {8, 3}, 4, bags));
}

void EmptyBatchesAndBags(Rig& rig) {
  rig.Check({});
  rig.Check({.dims = {4}, .features = {{}}});
  rig.Check({.dims = {4, 8},
             .features = {{.pooling = Pooling::kMean, .offsets = {0, 0, 0}},
                          {.pooling = Pooling::kSum, .offsets = {0}},
                          {.table = 1,
                           .pooling = Pooling::kMean,
                           .keys = {5},
                           .offsets = {0, 0, 1, 1}}}});
}

void EveryFormOfOffsets(Rig& rig) {
  TestBatch batch = RandomBatch(1, {4, 6}, 12, 30);
  for (int i = 0; TestFeature & feature : batch.features) {
    if (feature.pooling != Pooling::kNone)
      feature.form = i++ % 2 == 0 ? TestFeature::kOpen : TestFeature::kShifted;
  }
  for (const int64_t size : {0, 1, 2, 6}) {
    TestFeature even = {.pooling = Pooling::kMean, .form = TestFeature::kEven};
    for (int64_t bag = 0; bag <= 9; ++bag) even.offsets.push_back(bag * size);
    for (int64_t key = 0; key < 9 * size; ++key) even.keys.push_back(key % 7);
    batch.features.push_back(even);
  }
  rig.Check(batch);
}

void PaddingAndUnusedFeatures(Rig& rig) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    TestBatch batch = RandomBatch(seed, {8, 3, 4}, 5, seed < 6 ? 3 : 200);
    batch.padding = {seed % 4 != 0, Mix64(0)};  // That is the hottest key.
    for (const size_t feature : {0, 2})
      batch.features[feature].unused = seed % 2 == 0;
    rig.Check(batch);
  }
}

void NoKeyIsReserved(Rig& rig) {
  const std::vector<uint64_t> keys = {
      0,          UINT64_MAX, UINT64_MAX - 1, uint64_t{1} << 63, UINT32_MAX,
      UINT64_MAX, 0};
  rig.Check({.dims = {4, 4},
             .features = {{.keys = keys}, {.table = 1, .keys = keys}}});
}

void OneHugeBag(Rig& rig) {
  TestFeature feature = {.pooling = Pooling::kSum,
                         .offsets = {0, 1, 1, 100'000, 100'003}};
  for (uint64_t i = 0; i < 100'003; ++i) feature.keys.push_back(i % 5000);
  rig.Check({.dims = {4}, .features = {feature}});
}

void OneKeyAMillionTimes(Rig& rig) {
  TestFeature feature = {.pooling = Pooling::kMean,
                         .keys = std::vector<uint64_t>(1'000'003, 42),
                         .offsets = {0}};
  feature.keys[0] = feature.keys[1] = 7;  // So that the run starts unaligned.
  for (int64_t end = 3; end <= 1'000'003; end += 50)
    feature.offsets.push_back(end);
  rig.Check({.dims = {1}, .features = {feature}});
}

// Runs that start and end on, and next to, the edges of the partial sums.
void RunsAroundEveryLevel(Rig& rig) {
  TestFeature feature;
  uint64_t key = 0;
  for (uint32_t level = 1; level <= kFoldLevels; ++level) {
    const size_t span = size_t{1} << (level * kFanInBits);
    feature.keys.insert(feature.keys.end(),
                        (span - feature.keys.size() % span) % span, ++key);
    for (const size_t length :
         {span, span - 1, span + 1, span + 1, span, 2 * span - 1}) {
      feature.keys.insert(feature.keys.end(), length, ++key);
    }
  }
  rig.Check(
      {.dims = {4, 2},
       .features = {{.keys = {1, 2, 3}}, {.table = 1, .keys = feature.keys}}});
}

// Also shows that a GPU computes just what the host runs of its kernels do.
void SameBitsInAnyThreadOrder(Rig& rig) {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    const TestBatch batch = RandomBatch(seed, {8, 3}, 6, 700);
    HostBackend other_order(seed + 100);
    Expect(rig.Check(batch) == Rig(other_order).Check(batch),
           "the bits differ");
  }
}

void StridesPast32Bits(Rig& rig) {
  constexpr int64_t kStride = (int64_t{1} << 31) + 8;
  auto* tensor = rig.memory.TryAllocate<uint16_t>(2 * kStride + 8);
  if (tensor == nullptr) throw Skipped{"needs 8 GiB of device memory"};
  rig.Fetch({.dims = {8}, .features = {{.keys = {1, 2, 3}}}});
  // The output comes back as the gradient, so each key's should be its row.
  Must(rig.expander.Expand(Dtype::kFloat16, {{{tensor, kStride}}}, nullptr));
  Must(rig.reducer.Reduce(Dtype::kFloat16, {{{tensor, kStride}}}, nullptr));
  const std::vector<float> gradients =
      rig.memory.Get(rig.reducer.gradients(), 24);
  const std::vector<uint16_t> last_row =
      rig.memory.Get(tensor + 2 * kStride, 8);
  for (uint32_t i = 0; i < 24; ++i)
    Expect(gradients[i] == RowValue(0, 1 + i / 8, i % 8),
           "a gradient is wrong");
  for (uint32_t i = 0; i < 8; ++i) {
    Expect(static_cast<float>(__half(__half_raw{last_row[i]})) ==
               RowValue(0, 3, i),
           "the last row is misplaced");
  }
}

void RowsPast31Bits(Rig& rig) {
  constexpr uint32_t kDim = 4096;
  constexpr uint32_t kKeys = (1 << 19) + 64;
  auto* tensor = rig.memory.TryAllocate<float>(size_t{kKeys} * kDim);
  if (tensor == nullptr) throw Skipped{"needs 26 GiB of device memory"};
  TestBatch batch = {.dims = {kDim}, .features = {{}}};
  for (uint64_t key = 0; key < kKeys; ++key)
    batch.features[0].keys.push_back(key);
  Must(rig.index.Build(batch.dims, rig.Put(batch), nullptr));
  Must(rig.index.Await());
  if (rig.expander.ReserveHostRows())
    throw Skipped{"needs 8 GiB of pinned memory"};
  const std::span<float> last_row = rig.expander.host_rows(0).last(kDim);
  for (uint32_t i = 0; i < kDim; ++i) last_row[i] = static_cast<float>(i);
  const MaybeError error = [&] {
    if (auto failed = rig.expander.UploadRows(nullptr)) return failed;
    if (auto failed =
            rig.expander.Expand(Dtype::kFloat32, {{{tensor, kDim}}}, nullptr))
      return failed;
    return rig.reducer.Reduce(Dtype::kFloat32, {{{tensor, kDim}}}, nullptr);
  }();
  if (error && error->kind == Error::kOutOfMemory)
    throw Skipped{"needs 26 GiB of device memory"};
  Must(error);
  for (const float* values : {tensor, rig.reducer.gradients()}) {
    Expect(
        std::ranges::equal(
            rig.memory.Get(values + size_t{kKeys - 1} * kDim, kDim), last_row),
        "the last row is wrong");
  }
}

void BadOffsetsNameTheFeature(Rig& rig) {
  const std::vector<std::vector<int64_t>> bad = {{1, 3},
                                                 {0, 2},
                                                 {0, 4},
                                                 {0, 2, 1, 3},
                                                 {0, -1, 3},
                                                 {0},
                                                 {0, int64_t{1} << 32, 3},
                                                 {0, (int64_t{1} << 32) + 3}};
  for (const std::vector<int64_t>& offsets : bad) {
    const TestBatch batch = {
        .dims = {4},
        .features = {
            {.keys = {1}},
            {.pooling = Pooling::kSum, .keys = {1, 2, 3}, .offsets = offsets}}};
    Must(rig.index.Build(batch.dims, rig.Put(batch), nullptr, {true, 2}));
    Expect(Says(rig.index.Await(), "feature 1: offsets must"),
           "bad offsets passed");
  }
  rig.Check(RandomBatch(1, {4}, 2, 10));
}

void BadArgumentsAreErrors(Rig& rig) {
  const TestBatch batch = {.dims = {4}, .features = {{.keys = {1, 2}}}};
  const Bags good = rig.Put(batch)[0].bags;
  const auto build = [&](const Bags& bags) {
    return rig.index.Build(batch.dims, {{{0, bags}}}, nullptr);
  };
  auto* floats = rig.memory.Put(std::vector<float>(8));
  Expect(Says(build({.key_count = 2}), "keys is null"), "null keys");
  Expect(Says(build({.keys = good.keys, .key_count = -1}), "negative"),
         "negative count");
  Expect(Says(build({.keys = good.keys, .key_count = kMaxBatchKeys + 1}),
              "at most"),
         "too many keys");
  Expect(
      Says(build({.keys = good.keys, .key_count = 2, .pooling = Pooling::kSum}),
           "needs offsets"),
      "no offsets");
  Expect(Says(build({.keys = good.keys, .key_count = 2, .weights = floats}),
              "weights need sum"),
         "unpooled weights");

  rig.Fetch(batch);
  const auto expand = [&](const Matrix& output) {
    return rig.expander.Expand(Dtype::kFloat32, {&output, 1}, nullptr);
  };
  Expect(Says(expand({nullptr, 4}), "null"), "null output");
  Expect(Says(expand({reinterpret_cast<char*>(floats) + 2, 4}), "aligned"),
         "misaligned output");
  Expect(Says(expand({floats, 3}), "row_stride 3"), "overlapping rows");
  Expect(Says(rig.reducer.Reduce(Dtype::kFloat32, {}, nullptr),
              "0 matrices for 1"),
         "missing gradient");
}

void BroadcastGradient(Rig& rig) {
  rig.Fetch({.dims = {2}, .features = {{.keys = {9, 8, 9, 9}}}});
  Must(rig.reducer.Reduce(Dtype::kFloat32,
                          {{{rig.memory.Put<float>({1, 2}), 0}}}, nullptr));
  Expect(rig.memory.Get(rig.reducer.gradients(), 4) ==
             std::vector<float>{3, 6, 1, 2},
         "the gradient is wrong");
}

void LaunchesDoNotGrowWithFeatures(Rig& rig) {
  auto& host = dynamic_cast<HostBackend&>(rig.backend);
  // One large feature gives every level of partial sums some work.
  TestBatch batch = {.dims = {4},
                     .features = {{.keys = std::vector<uint64_t>(
                                       1 << (kFoldLevels * kFanInBits))}}};
  rig.Check(batch);
  const int for_one = std::exchange(host.launches, 0);
  for (uint32_t table = 1; table < 100; ++table) {
    batch.dims.push_back(table);
    batch.features.push_back({.table = table, .keys = {1, 2, 1}});
  }
  rig.Check(batch);
  Expect(for_one > 0 && host.launches == for_one,
         "the number of launches changed");
}

struct Case {
  std::string_view name;
  void (*run)(Rig&);
  std::string_view only_on;  // A backend, or empty for both.
};
#define CASE(function, ...) \
  Case { #function, function, __VA_ARGS__ }
constexpr Case kCases[] = {CASE(EveryWidthDtypeAndPooling),
                           CASE(UnalignedAndStridedMatrices),
                           CASE(BatchesThatGrowAndShrink),
                           CASE(EmptyBatchesAndBags),
                           CASE(EveryFormOfOffsets),
                           CASE(PaddingAndUnusedFeatures),
                           CASE(NoKeyIsReserved),
                           CASE(OneHugeBag),
                           CASE(OneKeyAMillionTimes),
                           CASE(RunsAroundEveryLevel),
                           CASE(SameBitsInAnyThreadOrder),
                           CASE(StridesPast32Bits),
                           CASE(RowsPast31Bits, "gpu"),
                           CASE(BadOffsetsNameTheFeature),
                           CASE(BadArgumentsAreErrors),
                           CASE(BroadcastGradient),
                           CASE(LaunchesDoNotGrowWithFeatures, "host")};

std::unique_ptr<Backend> Open(bool gpu) {
  if (!gpu) return std::make_unique<HostBackend>(1);
  auto opened = OpenCudaBackend();
  if (const Error* error = std::get_if<Error>(&opened)) {
    if (error->kind == Error::kNoDevice) throw Skipped{"needs a GPU"};
    Must(*error);
  }
  return std::get<0>(std::move(opened));
}

int Main(const std::vector<std::string_view>& arguments) {
  if (arguments.empty() || (arguments[0] != "host" && arguments[0] != "gpu")) {
    std::puts("usage: kernel_test host|gpu [NAME...]");
    return 2;
  }
  int passed = 0, failed = 0, skipped = 0;
  for (const Case& test : kCases) {
    if (arguments.size() > 1 && std::ranges::count(arguments, test.name) == 0)
      continue;
    if (!test.only_on.empty() && test.only_on != arguments[0]) continue;
    std::printf("%-32s", std::string(test.name).c_str());
    std::fflush(stdout);
    try {
      const std::unique_ptr<Backend> backend = Open(arguments[0] == "gpu");
      Rig rig(*backend);
      test.run(rig);
      std::puts("ok");
      ++passed;
    } catch (const Skipped& skip) {
      std::printf("skipped: %s\n", skip.why);
      ++skipped;
    } catch (const std::exception& error) {
      std::printf("FAILED: %s\n", error.what());
      ++failed;
    }
  }
  std::printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
  if (failed > 0 || passed + skipped == 0) return 1;
  return passed == 0 ? kSkippedExitCode : 0;
}

}  // namespace
}  // namespace sherwood::cuda

int main(int argc, char** argv) {
  return sherwood::cuda::Main({argv + 1, argv + argc});
}
