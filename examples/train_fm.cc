// Usage: train_fm SERVERS CLICK_LOG
//
// Two workers train a factorization machine. Each feature's row holds its
// linear weight, then 8 factors; the bias is a table with one row.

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

// Each worker has its own connection, as it would in a process of its own.
class Worker {
 public:
  Worker(const std::string& servers, float first_bias)
      : client_(Check(sherwood::Client::Connect(servers))),
        features_(
            Check(client_.CreateTable({"fm_features", kDim, kOptimizer,
                                       sherwood::Uniform{-0.01F, 0.01F}}))),
        bias_(Check(client_.CreateTable(
            {"fm_bias", 1, kOptimizer, sherwood::Constant{first_bias}}))) {}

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
      Check(client_.Push(
          {{{features_, keys, gradients}, {bias_, kBiasKey, bias_gradient}}}));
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

void Run(const std::string& servers, const std::string& path) {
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
  std::atomic<size_t> started = 0;
  std::atomic<size_t> finished = 0;
  const auto train = [&](const Worker& worker) {
    for (size_t step; (step = started++) < kEpochs * batches;) {
      worker.Step(BatchAt(training, step % batches * kBatch),
                  sherwood::PullMode::kTraining);
      ShowProgress(++finished, kEpochs * batches);
    }
  };
  std::vector<Worker> workers;
  while (workers.size() < kWorkers) workers.emplace_back(servers, first_bias);
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> threads;
    threads.reserve(workers.size());
    for (const Worker& worker : workers)
      threads.emplace_back(train, std::cref(worker));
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
  if (argc != 3) {
    std::cerr << "usage: train_fm SERVERS CLICK_LOG\n";
    return 2;
  }
  example::Run(argv[1], argv[2]);
}
