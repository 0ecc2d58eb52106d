// Usage: kernel_bench [DIR]
//
// Times the kernels, with no server. With DIR, leaves there the keys and times
// that torch_peer.py reads.

#include <cuda_runtime.h>

#include <deque>
#include <fstream>
#include <string>

#include "bench/cuda/recorder.h"
#include "bench/cuda/workload.h"
#include "client/cuda/expander.h"
#include "client/cuda/reducer.h"

namespace sherwood::bench {
namespace {

using namespace sherwood::cuda;

constexpr size_t kBatch = 16384;

void Must(const MaybeError& error) {
  if (!error) return;
  std::fprintf(stderr, "%s\n", error->message.c_str());
  std::exit(1);
}

std::unique_ptr<Backend> OpenGpu() {
  auto opened = OpenCudaBackend();
  if (const Error* error = std::get_if<Error>(&opened)) Must(*error);
  return std::get<0>(std::move(opened));
}

// The baseline's first kernel: a thread for each key.
__global__ void CopyRows(const float* rows, const uint32_t* ids, size_t keys,
                         uint32_t dim, float* expanded) {
  const size_t key = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (key >= keys) return;
  const float* row = rows + size_t{ids[key]} * dim;
  for (uint32_t column = 0; column < dim; ++column)
    expanded[key * dim + column] = row[column];
}

// Its second: a thread for each output element.
__global__ void PoolRows(const float* expanded, const int64_t* offsets,
                         uint32_t dim, float* output) {
  const uint32_t feature = blockIdx.y;
  const uint32_t element = blockIdx.x * blockDim.x + threadIdx.x;
  const uint32_t bag = element / dim;
  const uint32_t column = element % dim;
  const float* rows = expanded + feature * offsets[kBatch] * dim;
  float sum = 0;
  for (int64_t key = offsets[bag]; key < offsets[bag + 1]; ++key)
    sum += rows[key * dim + column];
  output[(size_t{bag} * kFeatures + feature) * dim + column] = sum;
}

// A batch whose rows are on the device: a table for each feature, summed into
// one [batch, features * dim] tensor.
struct Batch {
  Batch(const std::vector<uint64_t>& host_keys, uint32_t dim)
      : dims(kFeatures, dim),
        keys(ToDevice(host_keys)),
        offsets(ToDevice(
            EvenOffsets(kBatch, host_keys.size() / kFeatures / kBatch))),
        output(Allocate<float>(kBatch * kFeatures * dim)) {
    const auto per_feature = static_cast<int64_t>(host_keys.size() / kFeatures);
    for (uint32_t f = 0; f < kFeatures; ++f) {
      inputs.push_back({f,
                        {keys.get() + f * per_feature, per_feature,
                         Pooling::kSum, offsets.get(), kBatch}});
      outputs.push_back(
          {output.get() + f * dim, static_cast<int64_t>(kFeatures * dim)});
      gradients.push_back({outputs.back().data, outputs.back().row_stride});
    }
    Deduplicate();
    Must(expander.ReserveHostRows());
    uint32_t state = 1;
    for (uint32_t table = 0; table < kFeatures; ++table) {
      for (float& value : expander.host_rows(table))
        value = static_cast<float>(state *= 747796405) * 0x1p-32F;
    }
    Must(expander.UploadRows(nullptr));
    pull_kernel = backend.Record([&] { Expand(); }).back().run;
    Must(reducer.Sort(nullptr));
    push_kernels = backend.Record(
        [&] { Must(reducer.Reduce(Dtype::kFloat32, gradients, nullptr)); });
  }

  void Deduplicate() {
    Must(index.Build(dims, inputs, nullptr));
    Must(index.Await());
  }
  void Expand() { Must(expander.Expand(Dtype::kFloat32, outputs, nullptr)); }
  void Reduce() {
    reducer.Reset();
    Must(reducer.Reduce(Dtype::kFloat32, gradients, nullptr));
  }

  std::vector<float> Output() const {
    std::vector<float> values(kBatch * kFeatures * dims[0]);
    Check(cudaMemcpy(values.data(), output.get(), values.size() * sizeof(float),
                     cudaMemcpyDeviceToHost));
    return values;
  }

  // Each input read once, and each output written once. A push moves the same
  // bytes the other way.
  double LeastBytes() const {
    const Layout& layout = index.layout();
    return 4.0 * (layout.value_count + layout.key_count + layout.offset_count +
                  kBatch * kFeatures * dims[0]);
  }

  Recorder backend{OpenGpu()};
  KeyIndex index{backend};
  Expander expander{backend, index};
  Reducer reducer{backend, index};
  std::vector<uint32_t> dims;
  DeviceArray<uint64_t> keys;
  DeviceArray<int64_t> offsets;
  DeviceArray<float> output;
  std::vector<FeatureInput> inputs;
  std::vector<Matrix> outputs;
  std::vector<ConstMatrix> gradients;
  std::function<void()> pull_kernel;
  // All that follows the sort, which a lookup does while the servers answer.
  std::vector<Recorder::Step> push_kernels;
};

// Bytes read plus bytes written, for each microsecond.
double CopyBandwidth() {
  constexpr size_t kBytes = size_t{1} << 30;
  const auto from = Allocate<char>(kBytes);
  const auto to = Allocate<char>(kBytes);
  Check(cudaMemset(from.get(), 0x5a, kBytes));
  return 2 * kBytes / Microseconds(5, [&](int) {
           Check(cudaMemcpyAsync(to.get(), from.get(), kBytes,
                                 cudaMemcpyDeviceToDevice));
         });
}

// Also checks that the baseline and the pull-sparse kernel agree.
double BaselineMicroseconds(Batch& batch) {
  const Layout& layout = batch.index.layout();
  const uint32_t dim = batch.dims[0];
  const std::vector<float> expected = batch.Output();
  const auto rows = Allocate<float>(layout.value_count);
  const auto expanded = Allocate<float>(size_t{layout.key_count} * dim);
  Check(cudaMemcpy(rows.get(), batch.expander.host_rows(0).data(),
                   layout.value_count * sizeof(float), cudaMemcpyHostToDevice));
  Check(cudaMemset(batch.output.get(), 0xff, expected.size() * sizeof(float)));
  const double time = Microseconds(2, [&](int) {
    CopyRows<<<BlocksFor(layout.key_count, 256), 256>>>(
        rows.get(), batch.index.ids(), layout.key_count, dim, expanded.get());
    PoolRows<<<dim3(kBatch * dim / 256, kFeatures), 256>>>(
        expanded.get(), batch.offsets.get(), dim, batch.output.get());
  });
  if (batch.Output() != expected)
    Must(Error{Error::kDeviceFault, "the baseline's output differs"});
  return time;
}

// Each launch's share of a pull and a push, between events.
std::string Profile(Batch& batch) {
  const auto steps = batch.backend.Record([&] {
    batch.Deduplicate();
    batch.Expand();
    batch.Reduce();
  });
  std::vector<cudaEvent_t> events(steps.size() + 1);
  for (cudaEvent_t& event : events) Check(cudaEventCreate(&event));
  // Work in front lets the host run ahead, so that no launch is waited for.
  for (int i = 0; i < 50; ++i) batch.pull_kernel();
  Check(cudaEventRecord(events[0]));
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i].run();
    Check(cudaEventRecord(events[i + 1]));
  }
  Check(cudaDeviceSynchronize());
  std::string text;
  for (size_t i = 0; i < steps.size(); ++i) {
    float milliseconds = 0;
    Check(cudaEventElapsedTime(&milliseconds, events[i], events[i + 1]));
    text += " " + steps[i].name + " " +
            std::to_string(std::lround(milliseconds * 1000));
  }
  for (cudaEvent_t event : events) Check(cudaEventDestroy(event));
  return text;
}

const char* Verdict(bool met) { return met ? "met" : "MISSED"; }

void Run(const std::string& directory) {
  OpenGpu();
  cudaDeviceProp device;
  Check(cudaGetDeviceProperties(&device, 0));
  const double bandwidth = CopyBandwidth();
  std::printf(
      "%s; a device copy moves %.0f GB/s\n%zu features, batch %zu; times in "
      "microseconds\n\n",
      device.name, bandwidth / 1000, kFeatures, kBatch);
  std::puts(
      "bag  dim   unique  pull kernel  of copy (70%)  baseline   ratio (3x)  "
      "unique+pull  push kernels  of copy (70%)  with sort");
  std::ofstream times;
  if (!directory.empty()) times.open(directory + "/times.tsv");
  std::string profiles;

  for (const size_t bag : {1, 20}) {
    // Small batches take turns, so that none finds its data in the cache.
    std::vector<std::vector<uint64_t>> keys;
    for (size_t i = 0; i < (bag == 1 ? 6 : 1); ++i)
      keys.push_back(ZipfKeys(kBatch * bag, i));
    if (!directory.empty()) {
      std::ofstream file(directory + "/keys-" + std::to_string(bag) + ".bin",
                         std::ios::binary);
      for (const auto& some : keys)
        file.write(reinterpret_cast<const char*>(some.data()),
                   some.size() * sizeof(uint64_t));
    }
    for (const uint32_t dim : {16, 64, 128}) {
      std::deque<Batch> batches;
      for (const auto& some : keys) batches.emplace_back(some, dim);
      const auto batch = [&](int i) -> Batch& {
        return batches[i % batches.size()];
      };
      const int steps = bag == 1 ? 120 : 10;
      const double kernel =
          Microseconds(steps, [&](int i) { batch(i).pull_kernel(); });
      const double baseline = BaselineMicroseconds(batch(0));
      const double pull = Microseconds(steps, [&](int i) {
        batch(i).Deduplicate();
        batch(i).Expand();
      });
      const double push = Microseconds(steps, [&](int i) {
        for (const Recorder::Step& step : batch(i).push_kernels) step.run();
      });
      const double reduce =
          Microseconds(steps, [&](int i) { batch(i).Reduce(); });
      const double share = batch(0).LeastBytes() / kernel / bandwidth;
      const double push_share = batch(0).LeastBytes() / push / bandwidth;
      std::printf(
          "%3zu %4u %8u %12.1f %6.0f%% %-6s %9.0f %4.1fx %-6s %12.0f "
          "%13.1f %6.0f%% %-6s %10.0f\n",
          bag, dim, batch(0).index.layout().unique_count, kernel, 100 * share,
          Verdict(share >= 0.7), baseline, baseline / kernel,
          Verdict(baseline >= 3 * kernel), pull, push, 100 * push_share,
          Verdict(push_share >= 0.7), reduce);
      times << bag << '\t' << dim << '\t' << pull << '\n';
      profiles += "bag " + std::to_string(bag) + ", dim " +
                  std::to_string(dim) + ":" + Profile(batch(0)) + "\n";
    }
  }
  std::printf("\n%s", profiles.c_str());
}

}  // namespace
}  // namespace sherwood::bench

int main(int argc, char** argv) {
  sherwood::bench::Run(argc > 1 ? argv[1] : "");
}
