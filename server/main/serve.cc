#include "server/main/serve.h"

#include <malloc.h>
#include <spdlog/spdlog.h>

#include <cstring>

#include "absl/synchronization/mutex.h"
#include "base/sleep.h"
#include "base/status.h"
#include "os/machine.h"
#include "os/stop_signals.h"
#include "server/cluster/hand_over.h"
#include "server/main/flags.h"
#include "server/main/follower_server.h"
#include "server/main/logging.h"
#include "server/main/notify_systemd.h"
#include "server/main/ports.h"
#include "server/main/shard_server.h"
#include "server/memory/code_pages.h"
#include "server/memory/memory_watch.h"
#include "server/metrics/follower_metrics.h"
#include "server/metrics/shard_metrics.h"

namespace sherwood {
namespace {

const char* Describe(const AccessOptions& access) {
  if (!access.has_tls()) return "no TLS";
  if (access.client_ca.empty())
    return access.has_tokens() ? "TLS and tokens" : "TLS, open to all";
  return access.has_tokens() ? "TLS, client certificates and tokens"
                             : "TLS and client certificates";
}

void LogStart(const ServerFlags& flags, const std::string& address) {
  spdlog::info("version {}, {}, {} slots, {} threads, {} MiB, on {} with {}",
               SHERWOOD_VERSION,
               flags.cluster.elastic()
                   ? absl::StrCat("cluster '", flags.cluster.name, "'")
                   : absl::StrCat("shard ", flags.shard, " of ", flags.shards),
               flags.slots, flags.threads, flags.memory.limit_bytes >> 20,
               address, Describe(flags.access));
}

void AwaitStop(const StopSignals& stop) {
  NotifySystemd("READY=1");
  spdlog::info("stopping on {}", stop.Wait() == SIGINT ? "SIGINT" : "SIGTERM");
}

std::string WhereRowsAre(const DurabilityOptions& options) {
  if (options.data_dir.empty())
    return "the rows are in memory only, and go when the server stops";
  return "the rows are kept in " +
         FileSystem::Real().RealPath(options.data_dir);
}

// A thread that is stuck on a folder of checkpoints cannot be stopped. By the
// time that this gives up on it no call is being answered, so the rows can be
// made safe.
std::jthread LeaveIfStuck(std::function<absl::Status()> persist) {
  return std::jthread([persist =
                           std::move(persist)](const std::stop_token& stop) {
    if (!Sleep(stop, std::chrono::seconds(8))) return;
    spdlog::warn(
        "not waiting for work that is stuck, as on a hung --checkpoint-dir");
    const absl::Status status = persist();
    if (!status.ok()) spdlog::error(std::string(status.message()));
    std::_Exit(status.ok() ? 0 : 1);
  });
}

void TuneProcess(const MemoryPlan& memory) {
  // Debian's Abseil has this on, and gRPC takes its locks all the time.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // The write fails instead, as on a full disk.
  // gRPC allocates a buffer for each read. Left alone, malloc would map it and
  // fault it in every time. Larger arrays are pooled, and in the heap they
  // would leave holes of three times their size.
  mallopt(M_MMAP_THRESHOLD, 2 * kUnreadBytesPerCall);
  mallopt(M_TRIM_THRESHOLD, static_cast<int>(memory.idle_bytes() / 2));
  // Each arena keeps what it has freed from the others.
  mallopt(M_ARENA_MAX, static_cast<int>(std::clamp<size_t>(
                           memory.request_bytes >> 26, 1, 1024)));
  LimitIdleArrays(memory.idle_bytes());
  ReleaseCodePages();
  AllowManyOpenFiles();  // For connections, and files of cold rows.
}

absl::Status ServeShard(const ServerFlags& flags, Ports& ports,
                        const StopSignals& stop) {
  const auto pause = [&](SteadyClock::duration time) {
    return !stop.WaitUntil(SteadyClock::now() + time);
  };
  ShardServer server(flags, {FileSystem::Private(), FileSystem::Real()});
  RETURN_IF_ERROR(server.Recover(pause));
  Node* const node = server.node();
  const MemoryWatch memory_watch(
      flags.memory, server.shard().memory(),
      "tables with an eviction policy evict, and others turn new keys away, "
      "but for those that spill",
      std::bind_front(&Transfers::SetCrowded, &ports.transfers()));
  ASSIGN_OR_RETURN(auto services, server.Start(ports.metrics().rpcs()));
  std::optional<ShardMetrics> shard_metrics(
      std::in_place, server.engine(), server.durability(), server.groups(),
      node, flags.memory.limit_bytes, flags.durability.data_dir,
      server.checkpoints() ? std::optional(server.checkpoints()->directory)
                           : std::nullopt);
  ASSIGN_OR_RETURN(
      const std::string address,
      ports.Serve(
          std::move(services),
          std::bind_front(&ShardMetrics::Collect, &*shard_metrics),
          [node] { return node ? node->CheckReady() : absl::OkStatus(); }));
  if (node)
    node->Join(flags.cluster.advertise.empty() ? address
                                               : flags.cluster.advertise);
  LogStart(flags, address);
  spdlog::info(WhereRowsAre(flags.durability));
  AwaitStop(stop);

  if (node) HandOver(*node, pause);
  ports.metrics().Detach();
  server.Interrupt();
  {
    const std::jthread watch =
        LeaveIfStuck([&] { return server.durability().Persist({}); });
    ports.Stop();
    server.StopWork();
    shard_metrics.reset();
  }
  return server.durability().Close();
}

absl::Status ServeFollower(const ServerFlags& flags, Ports& ports,
                           const StopSignals& stop) {
  FollowerServer server(flags);
  Follower& follower = server.follower();
  const MemoryWatch memory_watch(
      flags.memory, follower.store().memory(),
      "the follower takes no more rows",
      std::bind_front(&Transfers::SetCrowded, &ports.transfers()));
  ASSIGN_OR_RETURN(auto services, server.Start(ports.metrics().rpcs()));
  const auto collect = [&](Samples& samples) {
    CollectFollower(follower, flags.memory.limit_bytes, samples);
  };
  ASSIGN_OR_RETURN(const std::string address,
                   ports.Serve(std::move(services), collect,
                               [&] { return follower.CheckReady(); }));
  LogStart(flags, address);
  spdlog::info("following {}", flags.follower.source());
  AwaitStop(stop);

  ports.metrics().Detach();
  const std::jthread watch = LeaveIfStuck(absl::OkStatus);
  ports.Stop();
  server.StopWork();
  return absl::OkStatus();
}

absl::Status Serve(const ServerFlags& flags) {
  const StopSignals stop({SIGINT, SIGTERM});
  TuneProcess(flags.memory);
  ASSIGN_OR_RETURN(const auto ports, Ports::Open(flags));
  return flags.follower.follows() ? ServeFollower(flags, *ports, stop)
                                  : ServeShard(flags, *ports, stop);
}

}  // namespace

int RunServer(const ServerFlags& flags) {
  StartLogging(flags);
  const absl::Status status = Serve(flags);
  if (!status.ok()) spdlog::error(std::string(status.message()));
  if (absl::IsInvalidArgument(status)) return 2;  // As for any bad flag.
  return status.ok() ? 0 : 1;
}

}  // namespace sherwood
