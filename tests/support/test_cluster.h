#pragma once

#include <sys/wait.h>

#include <bit>
#include <csignal>
#include <thread>

#include "absl/strings/str_cat.h"
#include "cli/server_process.h"
#include "core/slot_map.h"
#include "sherwood/client.h"
#include "tests/support/status_matchers.h"
#include "tests/support/threads.h"
#include "tests/support/vectors.h"

namespace sherwood {

// Returns once the process has stopped, and leaves that for Stop to find.
inline void Freeze(const ServerProcess& process) {
  kill(process.pid(), SIGSTOP);
  siginfo_t info;
  waitid(P_PID, process.pid(), &info, WSTOPPED | WNOWAIT);
}

// Real server processes. Those still running at the end must exit cleanly,
// which is also how a sanitizer's report in one fails the test.
class TestCluster {
 public:
  explicit TestCluster(uint32_t shards, std::vector<std::string> flags = {},
                       const std::string& data_dir = "") {
    flags.emplace_back("--log-level=warning");
    cluster_ = Must(LocalCluster::Start(shards, 0, flags, data_dir));
  }

  ~TestCluster() {
    for (const auto& server : cluster_.servers) {
      const int code = server->Stop(SIGTERM);
      EXPECT_TRUE(code == 0 || code == 128 + SIGKILL)
          << "a server ended with " << code;
    }
  }

  Client Connect(const ClientOptions& options = {}) const {
    return Must(Client::Connect(addresses(), options));
  }

  std::string addresses() const { return cluster_.addresses(); }
  ServerProcess& server(uint32_t shard) const {
    return *cluster_.servers[shard];
  }

  // Kills a server, and starts another at its address.
  void Restart(uint32_t shard,
               const std::vector<std::string>& more_flags = {}) {
    server(shard).Stop(SIGKILL);
    Must(cluster_.Restart(shard, more_flags));
  }

  // With the default number of slots.
  Key KeyOn(uint32_t shard) const {
    const SlotMap map =
        SlotMap::Fixed(256, static_cast<uint32_t>(cluster_.servers.size()));
    Key key = 0;
    while (map.owners[SlotOf(key, 256)] != shard) ++key;
    return key;
  }

 private:
  LocalCluster cluster_;
};

// Rows start at 0, and a gradient of -1 adds 1.
inline TableConfig Counter(const std::string& name, uint32_t dim = 1) {
  return {name, dim, Sgd{1}, Constant{0}};
}

inline absl::Status AddOne(const Table& table, const Keys& keys,
                           Receipt* receipt = nullptr) {
  return table.Push(keys, Floats(keys.size() * table.dim(), -1), {}, receipt);
}

inline absl::StatusOr<Floats> TryRows(const Table& table, const Keys& keys,
                                      PullMode mode = PullMode::kTraining) {
  Floats rows(keys.size() * table.dim(), -99);
  const absl::Status status = table.Pull(keys, rows, mode);
  return status.ok() ? absl::StatusOr<Floats>(std::move(rows)) : status;
}

inline Floats Rows(const Table& table, const Keys& keys,
                   PullMode mode = PullMode::kTraining) {
  return Must(TryRows(table, keys, mode));
}

// Each key's count and then its weights, as bits.
inline std::map<Key, std::vector<uint32_t>> Dump(const Table& table) {
  std::map<Key, std::vector<uint32_t>> all;
  Must(table.Scan([&](const ScanPage& page) {
    for (size_t i = 0; i < page.keys.size(); ++i) {
      std::vector<uint32_t>& row = all[page.keys[i]] = {page.counts[i]};
      for (const float weight : page.rows.subspan(i * table.dim(), table.dim()))
        row.push_back(std::bit_cast<uint32_t>(weight));
    }
    return true;
  }));
  return all;
}

}  // namespace sherwood
