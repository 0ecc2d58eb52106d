// End to end over loopback, with one core for the client and one for the
// server.

#include <netinet/in.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <thread>

#include "absl/strings/str_format.h"
#include "bench/peers.h"
#include "cli/server_process.h"
#include "cli/text_table.h"
#include "sherwood/client.h"

namespace sherwood::bench {
namespace {

constexpr size_t kBatch = 16384;
constexpr size_t kCallsInFlight = 2;
constexpr double kRoundSeconds = 1.5;

class SherwoodClient final : public Store {
 public:
  explicit SherwoodClient(const Table& table) : table_(table) {}
  void Push(std::span<const Key> keys,
            std::span<const float> gradients) override {
    Must(table_.Push(keys, gradients));
  }
  void Pull(std::span<const Key> keys, std::span<float> rows) override {
    Must(table_.Pull(keys, rows));
  }

 private:
  Table table_;
};

struct Contender {
  std::string name;
  bool trains;
  std::array<std::unique_ptr<Store>, kCallsInFlight> callers;
  double insert_rate = 0;
  std::vector<double> pull_rates, push_rates;
};

// Threads and children that start later inherit the core.
void MoveToCore(const cpu_set_t& allowed, int nth) {
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, &allowed) || nth-- > 0) continue;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(core, &one);
    sched_setaffinity(0, sizeof(one), &one);
    return;
  }
}

uint16_t FreePort() {
  sockaddr_in address = {.sin_family = AF_INET,
                         .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(fd, reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    Fail("there is no free port");
  }
  close(fd);
  return ntohs(address.sin_port);
}

// Has every caller repeat call(store, number, keys, values) until it returns
// false. Returns keys a second.
template <typename Call>
double Rate(Contender& contender, Call call) {
  std::atomic<size_t> started = 0;
  std::atomic<size_t> done = 0;
  const auto start = SteadyClock::now();
  {
    std::vector<std::jthread> threads;
    threads.reserve(kCallsInFlight);
    for (const auto& store : contender.callers) {
      threads.emplace_back([&] {
        std::vector<Key> keys(kBatch);
        std::vector<float> values(kBatch * kNetworkDim, kGradient);
        while (call(*store, started++, keys, values)) ++done;
      });
    }
  }
  return static_cast<double>(done * kBatch) / SecondsSince(start);
}

void Measure(std::span<Contender> contenders, const Options& options) {
  const size_t batches = options.rows / kBatch;
  for (Contender& contender : contenders) {
    contender.insert_rate =
        Rate(contender, [&](Store& store, size_t number, std::span<Key> keys,
                            std::span<float> values) {
          if (number >= batches) return false;
          FillInOrder(number * kBatch, keys);
          store.Push(keys, values);
          return true;
        });
  }

  // Drawn beforehand, and far more than any cache holds.
  std::vector<Key> drawn(batches * kBatch);
  std::mt19937_64 random(1);
  FillAtRandom(random, drawn.size(), drawn);
  const auto round = [&](Contender& contender, bool pull) {
    const auto start = SteadyClock::now();
    const size_t first = random() % batches;
    return Rate(contender, [&](Store& store, size_t number, std::span<Key>,
                               std::span<float> values) {
      if (SecondsSince(start) > kRoundSeconds) return false;
      const std::span<const Key> keys =
          std::span(drawn).subspan((first + number) % batches * kBatch, kBatch);
      if (!pull) {
        store.Push(keys, values);
        return true;
      }
      if (number == 0) std::ranges::fill(values, 0);
      store.Pull(keys, values);
      if (number == 0) CheckTrained(values);
      return true;
    });
  };
  for (int i = 0; i < options.rounds; ++i) {
    for (Contender& contender : contenders)
      contender.pull_rates.push_back(round(contender, true));
    for (Contender& contender : contenders) {
      if (contender.trains)
        contender.push_rates.push_back(round(contender, false));
    }
  }
}

void Print(std::span<const Contender> contenders) {
  TextTable table({"SERVER", "INSERT", "PULL", "PUSH",
                   "SHERWOOD'S LEAD: INSERT, PULL, PUSH"});
  const Contender& ours = contenders[0];
  for (const Contender& peer : contenders) {
    const auto millions = [](double rate) {
      return absl::StrFormat("%.2f", rate / 1e6);
    };
    std::string lead =
        absl::StrFormat("%.1fx, %.1fx", ours.insert_rate / peer.insert_rate,
                        Median(ours.pull_rates) / Median(peer.pull_rates));
    if (peer.trains)
      absl::StrAppendFormat(&lead, ", %.1fx",
                            Median(ours.push_rates) / Median(peer.push_rates));
    table.Add({peer.name, millions(peer.insert_rate),
               millions(Median(peer.pull_rates)),
               peer.trains ? millions(Median(peer.push_rates)) : "-",
               &peer == &ours ? "" : lead});
  }
  std::cout << table.ToString();
}

}  // namespace

void RunNetworkBenchmark(const Options& options) {
  std::cout << "End to end: " << WithCommas(options.rows)
            << " rows of dim 16, 16,384 keys a call, two in flight; millions "
               "of keys a second\n"
            << std::flush;
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof(allowed), &allowed);
  MoveToCore(allowed, 0);
  const LocalCluster cluster =
      Must(LocalCluster::Start(1, 0, {"--log-level=warning"}));
  const auto plain = Must(
      ServerProcess::Start({SiblingProgram("sherwood-bench"), "plain-server"}));
  const uint16_t redis_port = FreePort();
  const auto redis = Must(ServerProcess::Start(
      {"redis-server", "--bind", "127.0.0.1", "--port",
       std::to_string(redis_port), "--save", "", "--appendonly", "no",
       "--disable-thp", "no", "--dbfilename", "sherwood-bench-none.rdb"},
      "Ready to accept connections"));
  MoveToCore(allowed, 1);

  const Client client = Must(Client::Connect(cluster.addresses()));
  const Table table = Must(client.CreateTable(
      {.name = "bench", .dim = kNetworkDim, .optimizer = Sgd{kLearningRate}}));
  std::array<Contender, 3> contenders = {
      {{"Sherwood", true}, {"plain gRPC", true}, {"Redis", false}}};
  for (size_t i = 0; i < kCallsInFlight; ++i) {
    contenders[0].callers[i] = std::make_unique<SherwoodClient>(table);
    contenders[1].callers[i] = ConnectToPlainGrpc(plain->address());
    contenders[2].callers[i] = ConnectToRedis(redis_port);
  }
  Measure(contenders, options);
  Print(contenders);
}

}  // namespace sherwood::bench
