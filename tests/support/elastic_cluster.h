#pragma once

#include <deque>
#include <numeric>
#include <random>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "bench/local_etcd.h"
#include "client/compare_copies.h"
#include "tests/support/proxy.h"
#include "tests/support/scratch_files.h"
#include "tests/support/shell.h"
#include "tests/support/test_cluster.h"
#include "tests/support/threads.h"

namespace sherwood {

// A real etcd, and real servers that each reach it, and are reached, through a
// proxy.
class ElasticCluster {
 public:
  struct Server {
    Server(std::string listen, const std::string& etcd)
        : listen(std::move(listen)), front(this->listen), to_etcd(etcd) {}

    const std::string& address() const { return front.address(); }
    bool running() const { return process != nullptr; }

    const std::string listen;
    Proxy front;
    Proxy to_etcd;
    std::unique_ptr<ServerProcess> process;
  };

  static constexpr uint32_t kSlots = 16;

  struct Options {
    size_t servers = 3;
    uint32_t replicas = 2;
    bool data_dirs = true;
    std::vector<std::string> flags;
    std::string etcd_flags;
    std::string etcd_scheme = "http://";
    ClientOptions client;
    uint32_t slots = kSlots;
  };

  explicit ElasticCluster(Options options) : options_(std::move(options)) {
    StartEtcd();
    while (servers_.size() < options_.servers) Add();
    if (size() > 0) AwaitSettled();
  }

  ~ElasticCluster() {
    // Together, so that none hands its slots to another.
    for (const Server& server : servers_) {
      if (server.running()) kill(server.process->pid(), SIGTERM);
    }
    for (size_t i = 0; i < size(); ++i) Stop(i, SIGTERM);
    etcd->Stop(SIGKILL);
  }

  void StartEtcd() {
    etcd = Must(sherwood::StartEtcd(network_ + "200", files.folder(),
                                    options_.etcd_scheme, options_.etcd_flags));
  }

  size_t Add() {
    servers_.emplace_back(absl::StrCat(network_, size() + 1, ":7440"),
                          etcd_address());
    Start(size() - 1);
    return size() - 1;
  }

  void Start(size_t i) {
    Server& server = servers_[i];
    std::vector<std::string> command = {
        SiblingProgram("sherwood-server"), "--listen=" + server.listen,
        "--advertise=" + server.address(),
        // The first is not there.
        absl::StrCat("--etcd=", options_.etcd_scheme, network_, "201:2379,",
                     options_.etcd_scheme, server.to_etcd.address()),
        "--cluster=test", absl::StrCat("--replicas=", options_.replicas),
        absl::StrCat("--slots=", options_.slots),
        "--checkpoint-dir=" + files.Path("saves"), "--log-level=warning"};
    command.push_back(options_.data_dirs ? "--data-dir=" + data_dir(i)
                                         : "--in-memory");
    command.insert(command.end(), options_.flags.begin(), options_.flags.end());
    server.process = Must(ServerProcess::Start(command));
  }

  // A crash, or a sanitizer's report, fails the test.
  void Stop(size_t i, int signal) {
    const auto process = std::exchange(servers_[i].process, nullptr);
    if (process == nullptr) return;
    EXPECT_EQ(process->Stop(signal), signal == SIGTERM ? 0 : 128 + signal);
  }

  std::vector<ServerInfo> Describe() const {
    ClientOptions options = options_.client;
    options.timeout = std::chrono::milliseconds(500);
    return Must(DescribeServers(addresses(), options));
  }

  // Until the running servers have all the copies that they can, evenly.
  void AwaitSettled() const {
    const size_t running = std::ranges::count_if(servers_, &Server::running);
    const size_t copies =
        options_.slots * std::min<size_t>(options_.replicas, running);
    WaitUntil([&] {
      const std::vector<ServerInfo> infos = Describe();
      return infos.size() == running &&
             std::ranges::all_of(infos, [&](const ServerInfo& info) {
               return info.status.ok() && info.shards == running &&
                      info.redundancy.lost + info.redundancy.moving == 0 &&
                      info.copies >= copies / running &&
                      info.copies <= (copies + running - 1) / running;
             });
    });
  }

  void ExpectAlike() const {
    const auto result = Must(internal::CompareCopies(Connect()));
    EXPECT_GE(result.compared, options_.replicas > 1 ? kSlots : 0);
    EXPECT_TRUE(result.differences.empty())
        << "slot " << result.differences[0].slot;
  }

  Client Connect(
      std::chrono::milliseconds timeout = std::chrono::minutes(2)) const {
    ClientOptions options = options_.client;
    options.timeout = timeout;
    return Must(Client::Connect(addresses(), options));
  }

  // Of those that are running.
  std::string addresses() const {
    std::vector<std::string> all;
    for (const Server& server : servers_) {
      if (server.running()) all.push_back(server.address());
    }
    return absl::StrJoin(all, ",");
  }

  std::string etcd_address() const { return network_ + "200:2379"; }
  std::string data_dir(size_t i) const {
    return files.Path(absl::StrCat("data-", i));
  }
  Server& operator[](size_t i) { return servers_[i]; }
  size_t size() const { return servers_.size(); }

  ScratchFiles files;
  std::unique_ptr<ServerProcess> etcd;

 private:
  const Options options_;
  const std::string network_ = RandomLoopbackNetwork();
  std::deque<Server> servers_;
};

inline Table Filled(const Client& client, const TableConfig& config,
                    size_t count = 5000) {
  const Table table = Must(client.CreateTable(config));
  std::mt19937_64 random(count);
  Must(table.Push(Range(count), RandomFloats(random, count * config.dim)));
  return table;
}

inline Ran Command(const ElasticCluster& cluster,
                   const std::string& arguments) {
  return Shell("sherwood --timeout 30 --servers " + cluster.addresses() + " " +
               arguments);
}

// Threads that add 1 to random keys, and count what has been acknowledged.
class CountingWorkers {
 public:
  static constexpr Key kKeys = 20'000;

  // With `in_step` they are a group.
  CountingWorkers(const ElasticCluster& cluster, const std::string& name,
                  uint32_t count, bool in_step = false)
      : counts_(kKeys),
        table_(Must(cluster.Connect().CreateTable(Counter(name, 3)))) {
    for (uint32_t worker = 0; worker < count; ++worker) {
      threads_.emplace_back([=, this, client = cluster.Connect()](
                                const std::stop_token& stop) {
        const GroupOptions group = {name, count, worker, Reduction::kSum};
        const absl::Status status = Work(client, name, in_step, group, stop);
        EXPECT_TRUE(status.ok()) << status;
        failed_ = failed_ || !status.ok();
      });
    }
  }

  // Until more pushes have been acknowledged than could have been in flight.
  void AwaitProgress() const {
    WaitUntil([&, goal = pushes_ + 4 * threads_.size()] {
      return failed_ || pushes_ > goal;
    });
  }

  void StopAndCheck() {
    for (std::jthread& thread : threads_) thread.request_stop();
    threads_.clear();
    const Keys keys = Range(kKeys);
    const Floats rows = Rows(table_, keys);
    size_t lost = 0, repeated = 0;
    for (const Key key : keys) {
      lost += rows[3 * key] < static_cast<float>(counts_[key]);
      repeated += rows[3 * key] > static_cast<float>(counts_[key]);
    }
    EXPECT_EQ(lost, 0);
    EXPECT_EQ(repeated, 0);
  }

  size_t pushes() const { return pushes_; }

 private:
  absl::Status Work(const Client& client, const std::string& name, bool in_step,
                    const GroupOptions& place, const std::stop_token& stop) {
    ASSIGN_OR_RETURN(const Table table, client.OpenTable(name));
    std::optional<Group> group;
    if (in_step) {
      ASSIGN_OR_RETURN(group, client.JoinGroup(place));
    }
    std::mt19937_64 random(place.worker);
    Keys keys(300);
    const Floats ones(3 * keys.size(), -1);
    while (!stop.stop_requested()) {
      for (Key& key : keys) key = random() % kKeys;
      const PushBatch batch[] = {{table, keys, ones}};
      RETURN_IF_ERROR(group ? group->Push(batch) : client.Push(batch));
      for (const Key key : keys) ++counts_[key];
      ++pushes_;
      RETURN_IF_ERROR(TryRows(table, keys).status());
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    return group ? group->Leave() : absl::OkStatus();
  }

  std::vector<std::atomic<uint32_t>> counts_;
  const Table table_;
  std::atomic<size_t> pushes_ = 0;
  std::atomic<bool> failed_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace sherwood
