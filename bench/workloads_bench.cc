// Other tables and other keys, each in turns with the usual load.

#include "bench/benchmarks.h"
#include "bench/contest.h"
#include "bench/cores.h"
#include "cli/text_table.h"

namespace sherwood::bench {
namespace {

struct Workload {
  std::string name;
  TableConfig config = UsualTable();
  size_t tables = 1;
  double zipf_exponent = 0;
};

// At these rates one push moves a weight by about 1, whatever the optimizer.
std::vector<Workload> Workloads() {
  const auto with = [](const char* name, uint32_t dim,
                       const Optimizer& optimizer,
                       Layout layout = Layout::kAuto) {
    return Workload{name,
                    {.name = "bench",
                     .dim = dim,
                     .optimizer = optimizer,
                     .layout = layout}};
  };
  const Sgd sgd = {kLearningRate};
  return {{.name = "100 tables", .tables = 100},
          {.name = "Zipf keys", .zipf_exponent = 1.05},
          with("packed", kNetworkDim, sgd, Layout::kPacked),
          with("dim 1", 1, sgd),
          with("dim 64", 64, sgd),
          with("dim 128", 128, sgd),
          with("Adagrad", kNetworkDim, Adagrad{1}),
          with("row-wise Adagrad", kNetworkDim, RowwiseAdagrad{1}),
          with("Adam", kNetworkDim, Adam{1}),
          with("FTRL", kNetworkDim, Ftrl{1})};
}

}  // namespace

void RunWorkloadsBenchmark(const Options& options) {
  std::cout << "Workloads: " << WithCommas(options.rows)
            << " rows, end to end; millions of keys a second\n"
            << std::flush;
  const Cores cores;
  const auto start_server = [&] {
    cores.MoveTo(0);
    LocalCluster cluster =
        Must(LocalCluster::Start(1, 0, {"--log-level=warning"}));
    cores.MoveTo(1);
    return cluster;
  };
  const LocalCluster usual_server = start_server();
  Load usual(options.rows);
  Contender pair[2] = {{"the usual, in its last turns", &usual,
                        CallersOf(ConnectTo(usual_server))}};

  std::vector<std::string> headings = Contender::Headings();
  headings.emplace_back("OF THE USUAL: PULL, PUSH");
  TextTable table(headings);
  for (const auto& [name, config, tables, zipf_exponent] : Workloads()) {
    const LocalCluster server = start_server();
    Load load(options.rows,
              {.dim = config.dim, .zipf_exponent = zipf_exponent});
    pair[1] = {name, &load,
               CallersOf(ConnectTo(server), config, kCallsInFlight, tables)};
    Compete(pair, options);
    std::vector<std::string> cells = pair[1].Cells();
    cells.push_back(absl::StrFormat(
        "%.0f%%, %.0f%%",
        100 * MedianRatio(pair[1].pulls.rates, pair[0].pulls.rates),
        100 * MedianRatio(pair[1].pushes.rates, pair[0].pushes.rates)));
    table.Add(cells);
  }
  std::vector<std::string> cells = pair[0].Cells();
  cells.emplace_back();
  table.Add(cells);
  std::cout << table.ToString() << "\n";
}

}  // namespace sherwood::bench
