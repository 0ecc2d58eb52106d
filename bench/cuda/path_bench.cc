// Times a whole pull against real servers, from keys on the device to pooled
// rows on the device: through sherwood::cuda, and through the CPU client with a
// copy each way. Finds the batch size under which the CPU's way is faster.

#include "absl/strings/str_cat.h"
#include "bench/cuda/workload.h"
#include "bench/store.h"
#include "cli/server_process.h"
#include "sherwood/cuda/lookup.h"

namespace sherwood::bench {
namespace {

constexpr uint32_t kDim = 64;
constexpr uint32_t kShards = 4;

template <typename T>
std::unique_ptr<T[], decltype(&cudaFreeHost)> Pinned(size_t count) {
  void* memory = nullptr;
  Check(cudaMallocHost(&memory, count * sizeof(T)));
  return {static_cast<T*>(memory), cudaFreeHost};
}

// Returns whether the GPU's way was faster.
bool Compare(const Client& client, std::span<const Table> tables, size_t batch,
             size_t bag) {
  const size_t per_feature = batch * bag;
  const size_t output_size = kFeatures * batch * kDim;
  const std::vector<Key> host_keys = ZipfKeys(per_feature, 1);
  const std::vector<int64_t> host_offsets = EvenOffsets(batch, bag);
  const auto keys = ToDevice(host_keys);
  const auto offsets = ToDevice(host_offsets);
  const auto output = Allocate<float>(output_size);
  const auto pinned_keys = Pinned<Key>(host_keys.size());
  const auto pinned_output = Pinned<float>(output_size);
  std::vector<cuda::Feature> features;
  std::vector<cuda::Matrix> outputs;
  std::vector<PullBatch> batches;
  for (size_t f = 0; f < kFeatures; ++f) {
    features.push_back(
        {tables[f],
         {keys.get() + f * per_feature, static_cast<int64_t>(per_feature),
          Pooling::kSum, offsets.get(), static_cast<int64_t>(batch)}});
    outputs.push_back({output.get() + f * batch * kDim, kDim});
    batches.push_back({tables[f],
                       {&pinned_keys[f * per_feature], per_feature},
                       {&pinned_output[f * batch * kDim], batch * kDim},
                       {.bags = {Pooling::kSum, host_offsets}}});
    // So that the servers find rows, as they do in training.
    Must(tables[f].Push(
        std::span(host_keys).subspan(f * per_feature, per_feature),
        std::vector<float>(batch * kDim, 1),
        {.bags = {Pooling::kSum, host_offsets}}));
  }

  const int steps =
      static_cast<int>(std::clamp<size_t>(4096 / per_feature, 1, 50));
  const double cpu = Microseconds(steps, [&](int) {
    Check(cudaMemcpy(pinned_keys.get(), keys.get(),
                     host_keys.size() * sizeof(Key), cudaMemcpyDeviceToHost));
    Must(client.Pull(batches));
    Check(cudaMemcpy(output.get(), pinned_output.get(),
                     output_size * sizeof(float), cudaMemcpyHostToDevice));
  });
  Check(cudaMemset(output.get(), 0xff, output_size * sizeof(float)));
  cuda::Lookup lookup = Must(cuda::Lookup::Create(client));
  const double gpu = Microseconds(steps, [&](int) {
    Must(lookup.StartPull(features, nullptr));
    Must(lookup.FinishPull(cuda::Dtype::kFloat32, outputs, nullptr));
    Check(cudaStreamSynchronize(nullptr));
  });
  std::vector<float> result(output_size);
  Check(cudaMemcpy(result.data(), output.get(), output_size * sizeof(float),
                   cudaMemcpyDeviceToHost));
  if (!std::ranges::equal(result, std::span(pinned_output.get(), output_size)))
    Fail("the two ways gave different rows");
  std::printf("%3zu %6zu %10.0f %10.0f %6.2fx\n", bag, batch, cpu, gpu,
              cpu / gpu);
  return gpu < cpu;
}

void Run() {
  const LocalCluster cluster = Must(
      LocalCluster::Start(kShards, 0, {"--log-level=warning", "--threads=3"}));
  const Client client = Must(Client::Connect(cluster.addresses()));
  Must(cuda::Lookup::Create(client));
  std::vector<Table> tables;
  tables.reserve(kFeatures);
  for (size_t f = 0; f < kFeatures; ++f)
    tables.push_back(
        Must(client.CreateTable({absl::StrCat("feature", f), kDim})));
  std::printf(
      "A whole pull: %zu features of dim %u, %u shards on loopback; "
      "microseconds\n",
      kFeatures, kDim, kShards);
  std::puts("bag  batch   CPU path   GPU path   ratio");
  for (const size_t bag : {1, 20}) {
    size_t last_loss = 0;
    for (size_t batch = 1; batch <= 16384; batch *= 4) {
      if (!Compare(client, tables, batch, bag)) last_loss = batch;
    }
    std::printf(
        "With bags of %zu, the largest batch at which the CPU path was faster: "
        "%zu\n",
        bag, last_loss);
  }
}

}  // namespace
}  // namespace sherwood::bench

int main() { sherwood::bench::Run(); }
