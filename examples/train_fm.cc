// Usage: train_fm SERVERS CLICK_LOG [--sync] [--float16 | --bfloat16]
//                 [--float16-gradients | --bfloat16-gradients]
//
// Two workers train a factorization machine. Each feature's row holds its
// linear weight, then 8 factors; the bias is a table with one row. With --sync
// the workers form a group, and each run gives the same model. The other flags
// make the features' rows 16-bit, on the servers and on the wire, or the
// gradients on the wire.

#include <atomic>
#include <chrono>
#include <iostream>
#include <numeric>
#include <thread>

#include "examples/check.h"
#include "examples/click_log.h"
#include "examples/report.h"
#include "sherwood/client.h"

namespace example {
namespace {

constexpr uint32_t kDim = 1 + 8;
constexpr size_t kBatch = 256;
constexpr size_t kEpochs = 3;
constexpr size_t kWorkers = 2;
constexpr sherwood::Adagrad kOptimizer = {.lr = 0.02F,
                                          .initial_accumulator = 1};
constexpr sherwood::Key kBiasKey[] = {0};

struct Settings {
  bool sync = false;
  sherwood::Dtype dtype = sherwood::Dtype::kFloat32;
  sherwood::Dtype gradient_dtype = sherwood::Dtype::kFloat32;
};

// Each worker has its own connection, as it would in a process of its own.
class Worker {
 public:
  Worker(const std::string& servers, const Settings& settings, float first_bias)
      : client_(Check(sherwood::Client::Connect(
            servers, {.wire_dtype = settings.dtype,
                      .gradient_dtype = settings.gradient_dtype}))),
        features_(Check(client_.CreateTable(
            {.name = "fm_features",
             .dim = kDim,
             .optimizer = kOptimizer,
             .initializer = sherwood::Uniform{-0.01F, 0.01F},
             .dtype = settings.dtype}))),
        bias_(Check(client_.CreateTable(
            {"fm_bias", 1, kOptimizer, sherwood::Constant{first_bias}}))) {}

  // The loss is a sum over impressions, so the workers' gradients are summed.
  void Join(uint32_t worker) {
    group_ = Check(
        client_.JoinGroup({"fm", kWorkers, worker, sherwood::Reduction::kSum}));
  }
  void Leave() const {
    if (group_) Check(group_->Leave());
  }

  // Predicts and, when training, pushes the gradients of the summed log loss.
  std::vector<Prediction> Step(std::span<const Impression> batch,
                               sherwood::PullMode mode) const {
    std::vector<sherwood::Key> keys;
    for (const Impression& impression : batch)
      keys.insert(keys.end(), impression.keys.begin(), impression.keys.end());
    std::vector<float> rows(keys.size() * kDim);
    float bias[1];
    Check(client_.Pull({{{features_, keys, rows}, {bias_, kBiasKey, bias}}},
                       mode));

    std::vector<Prediction> predictions;
    std::vector<float> gradients(rows.size());
    float bias_gradient[1] = {};
    for (size_t i = 0; i < batch.size(); ++i) {
      const size_t first = i * kFeatures * kDim;
      float sums[kDim] = {};
      float squares = 0;
      for (size_t at = 0; at < kFeatures * kDim; ++at) {
        sums[at % kDim] += rows[first + at];
        if (at % kDim > 0) squares += rows[first + at] * rows[first + at];
      }
      const float log_odds =
          bias[0] + sums[0] +
          (std::inner_product(sums + 1, sums + kDim, sums + 1, 0.F) - squares) /
              2;
      predictions.push_back({log_odds, batch[i].clicked});

      const float error =
          1 / (1 + std::exp(-log_odds)) - (batch[i].clicked ? 1.F : 0.F);
      bias_gradient[0] += error;
      for (size_t at = 0; at < kFeatures * kDim; ++at) {
        gradients[first + at] =
            at % kDim == 0 ? error
                           : error * (sums[at % kDim] - rows[first + at]);
      }
    }
    if (mode == sherwood::PullMode::kTraining) {
      const sherwood::PushBatch batches[] = {{features_, keys, gradients},
                                             {bias_, kBiasKey, bias_gradient}};
      Check(group_ ? group_->Push(batches) : client_.Push(batches));
    }
    return predictions;
  }

  sherwood::TableInfo Describe() const {
    return Check(client_.admin().DescribeTable(features_.config().name));
  }

 private:
  sherwood::Client client_;
  sherwood::Table features_;
  sherwood::Table bias_;
  std::optional<sherwood::Group> group_;
};

double LogOddsOfClick(const std::vector<Impression>& log, const char* part) {
  const auto clicks = std::ranges::count(log, true, &Impression::clicked);
  if (clicks == 0 || clicks == std::ssize(log)) {
    Check(absl::InvalidArgumentError(std::string("the log is too small: its ") +
                                     part +
                                     " rows need both clicks and non-clicks"));
  }
  return std::log(static_cast<double>(clicks) /
                  static_cast<double>(std::ssize(log) - clicks));
}

std::span<const Impression> BatchAt(std::span<const Impression> log,
                                    size_t first) {
  return log.subspan(first, std::min(kBatch, log.size() - first));
}

void Run(const std::string& servers, const std::string& path,
         Settings settings) {
  std::vector<Impression> training, held_out;
  for (size_t row = 0; const Impression& impression : Check(ReadClickLog(path)))
    (++row % 5 == 0 ? held_out : training).push_back(impression);
  const auto first_bias =
      static_cast<float>(LogOddsOfClick(training, "training"));
  LogOddsOfClick(held_out, "held-out");
  std::printf(
      "%zu rows to train on for %zu epochs with %zu workers, %zu held out\n",
      training.size(), kEpochs, kWorkers, held_out.size());
  std::fflush(stdout);

  const size_t batches = (training.size() + kBatch - 1) / kBatch;

  std::atomic<size_t> finished = 0;
  const auto train = [&](Worker& worker, uint32_t index) {
    if (settings.sync) worker.Join(index);
    for (size_t step = index; step < kEpochs * batches; step += kWorkers) {
      worker.Step(BatchAt(training, step % batches * kBatch),
                  sherwood::PullMode::kTraining);
      ShowProgress(++finished, kEpochs * batches);
    }
    worker.Leave();
  };
  std::vector<Worker> workers;
  while (workers.size() < kWorkers)
    workers.emplace_back(servers, settings, first_bias);
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> threads;
    threads.reserve(workers.size());
    for (uint32_t i = 0; i < kWorkers; ++i)
      threads.emplace_back(train, std::ref(workers[i]), i);
  }
  const std::chrono::duration<double> time =
      std::chrono::steady_clock::now() - start;

  std::vector<Prediction> predictions;
  for (size_t first = 0; first < held_out.size(); first += kBatch) {
    std::ranges::copy(workers[0].Step(BatchAt(held_out, first),
                                      sherwood::PullMode::kEvaluation),
                      std::back_inserter(predictions));
  }
  const sherwood::TableInfo table = workers[0].Describe();
  std::printf("held-out log loss %.4f\n", LogLoss(predictions));
  std::printf("rows %zu\n", size_t{table.rows});
  std::printf("bytes per row %zu\n", size_t{table.bytes / table.rows});
  std::printf("keys a second %.0f\n",
              static_cast<double>(kEpochs * training.size() * kFeatures) /
                  time.count());
  std::printf("auc %.4f\n", Auc(predictions));
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  example::Settings settings;
  bool usable = argc >= 3;
  for (int i = 3; i < argc; ++i) {
    const std::string_view flag = argv[i];
    if (flag == "--sync") {
      settings.sync = true;
    } else if (flag == "--float16") {
      settings.dtype = sherwood::Dtype::kFloat16;
    } else if (flag == "--bfloat16") {
      settings.dtype = sherwood::Dtype::kBfloat16;
    } else if (flag == "--float16-gradients") {
      settings.gradient_dtype = sherwood::Dtype::kFloat16;
    } else if (flag == "--bfloat16-gradients") {
      settings.gradient_dtype = sherwood::Dtype::kBfloat16;
    } else {
      usable = false;
    }
  }
  if (!usable) {
    std::cerr << "usage: train_fm SERVERS CLICK_LOG [--sync] [--float16 | "
                 "--bfloat16] [--float16-gradients | --bfloat16-gradients]\n";
    return 2;
  }
  example::Run(argv[1], argv[2], settings);
}
