// Usage: gpu_worker SERVERS CLICK_LOG
//
// Trains logistic regression on a GPU. An impression's keys are one bag, and
// its pooled row is its log-odds. While one batch computes, the next one's pull
// and the last one's push are in flight.

#include <cuda_runtime.h>

#include <iostream>

#include "examples/check.h"
#include "examples/click_log.h"
#include "examples/report.h"
#include "sherwood/cuda/lookup.h"

namespace example {
namespace {

namespace gpu = sherwood::cuda;

constexpr int64_t kBatch = 256;
constexpr int64_t kEpochs = 3;
constexpr int64_t kBagSize = kFeatures;

// The example never frees its arrays.
template <typename T>
T* ToDevice(const std::vector<T>& values) {
  T* array = nullptr;
  if (cudaMalloc(&array, values.size() * sizeof(T)) != cudaSuccess ||
      cudaMemcpy(array, values.data(), values.size() * sizeof(T),
                 cudaMemcpyDefault) != cudaSuccess) {
    Check(absl::ResourceExhaustedError("the log does not fit on the GPU"));
  }
  return array;
}

// Stands in for the dense part of a model: its forward and backward passes.
__global__ void LossGradient(const float* log_odds, const float* labels,
                             float* gradients) {
  gradients[threadIdx.x] =
      1 / (1 + expf(-log_odds[threadIdx.x])) - labels[threadIdx.x];
}

void Run(const std::string& servers, const std::string& path) {
  const sherwood::Client client = Check(sherwood::Client::Connect(servers));
  // One pulls, one computes and one pushes.
  std::vector<gpu::Lookup> lookups;
  while (lookups.size() < 3)
    lookups.push_back(Check(gpu::Lookup::Create(client)));
  const sherwood::Table table = Check(client.CreateTable(
      {"lr_weights", 1,
       sherwood::Adagrad{.lr = 0.05F, .initial_accumulator = 1},
       sherwood::Constant{0}}));

  // The last fifth of the log is held out.
  const std::vector<Impression> log = Check(ReadClickLog(path));
  const int64_t size = std::ssize(log);
  const int64_t batches = size * 4 / 5 / kBatch;
  if (batches == 0) Check(absl::InvalidArgumentError("the log is too small"));
  std::vector<sherwood::Key> host_keys;
  std::vector<float> host_labels;
  std::vector<int64_t> host_offsets = {0};
  for (const Impression& impression : log) {
    host_keys.insert(host_keys.end(), impression.keys.begin(),
                     impression.keys.end());
    host_labels.push_back(impression.clicked);
    host_offsets.push_back(std::ssize(host_keys));
  }
  const sherwood::Key* keys = ToDevice(host_keys);
  const float* labels = ToDevice(host_labels);
  const int64_t* offsets = ToDevice(host_offsets);
  float* log_odds = ToDevice(std::vector<float>(size));
  float* gradients = ToDevice(std::vector<float>(kBatch));
  const gpu::Matrix output = {log_odds, 1};
  const gpu::ConstMatrix gradient = {gradients, 1};
  const cudaStream_t stream = nullptr;

  const auto start_pull = [&](gpu::Lookup& lookup, int64_t first, int64_t count,
                              sherwood::PullMode mode) {
    const gpu::Feature feature = {table,
                                  {.keys = keys + first * kBagSize,
                                   .key_count = count * kBagSize,
                                   .pooling = sherwood::Pooling::kSum,
                                   .offsets = offsets,
                                   .bag_count = count}};
    Check(lookup.StartPull({&feature, 1}, stream, mode));
  };

  const int64_t steps = kEpochs * batches;
  start_pull(lookups[0], 0, kBatch, sherwood::PullMode::kTraining);
  for (int64_t step = 0; step < steps; ++step) {
    gpu::Lookup& lookup = lookups[step % 3];
    // This first waits for the push of two steps before, and checks it.
    start_pull(lookups[(step + 1) % 3], (step + 1) % batches * kBatch, kBatch,
               sherwood::PullMode::kTraining);
    Check(lookup.FinishPull(gpu::Dtype::kFloat32, {&output, 1}, stream));
    LossGradient<<<1, kBatch, 0, stream>>>(
        log_odds, labels + step % batches * kBatch, gradients);
    Check(lookup.Reduce(gpu::Dtype::kFloat32, {&gradient, 1}, stream));
    Check(lookup.StartPush(stream));
    ShowProgress(step + 1, steps);
  }

  gpu::Lookup& last = lookups[(steps - 1) % 3];
  Check(lookups[(steps - 2) % 3].FinishPush());
  Check(last.FinishPush());
  const int64_t first = batches * kBatch;
  start_pull(last, first, size - first, sherwood::PullMode::kEvaluation);
  Check(last.FinishPull(gpu::Dtype::kFloat32, {&output, 1}, stream));
  std::vector<float> scores(size - first);
  if (cudaMemcpy(scores.data(), log_odds, scores.size() * sizeof(float),
                 cudaMemcpyDefault) != cudaSuccess) {
    Check(absl::InternalError("the GPU failed"));
  }
  std::vector<Prediction> predictions;
  for (size_t i = 0; i < scores.size(); ++i)
    predictions.push_back({scores[i], log[first + i].clicked});
  std::printf("held-out log loss %.4f\nauc %.4f\n", LogLoss(predictions),
              Auc(predictions));
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: gpu_worker SERVERS CLICK_LOG\n";
    return 2;
  }
  example::Run(argv[1], argv[2]);
}
