#include "server/main/serve.h"

#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <cstdio>
#include <cstring>

#include "absl/synchronization/mutex.h"
#include "core/sleep.h"
#include "core/status.h"
#include "core/stop_signals.h"
#include "server/cluster/hand_over.h"
#include "server/main/flags.h"
#include "server/main/listen_address.h"
#include "server/main/logging.h"
#include "server/main/notify_systemd.h"
#include "server/main/shard_server.h"
#include "server/memory/memory_watch.h"
#include "server/metrics/metrics_endpoint.h"
#include "server/metrics/shard_metrics.h"
#include "server/rpc/lane_server.h"
#include "server/rpc/rpc_server.h"

namespace sherwood {
namespace {

absl::StatusOr<std::string> Resolve(const ServerFlags& flags,
                                    const std::string& address) {
  return ResolveListenAddress(address, flags.insecure || flags.access.closed());
}

absl::StatusOr<std::vector<std::string>> AddressesOf(
    const ServerFlags& flags, const std::string& resolved) {
  std::vector<std::string> addresses = {resolved};
  if (!flags.unix_socket.empty()) {
    ASSIGN_OR_RETURN(addresses.emplace_back(),
                     ResolveSocketPath(flags.unix_socket));
  }
  return addresses;
}

// Launchers wait for these lines, the only ones on standard output. Returns the
// address, with the port that it got.
std::string Announce(const ServerFlags& flags, const char* what,
                     const std::string& address, uint16_t port) {
  std::string bound =
      absl::StrCat(address.substr(0, address.rfind(':') + 1), port);
  // A container's log has both streams.
  std::printf(flags.log_format == "json" ? "{\"message\":\"%s on %s\"}\n"
                                         : "%s on %s\n",
              what, bound.c_str());
  std::fflush(stdout);
  return bound;
}

// Null if there is to be none.
absl::StatusOr<std::unique_ptr<MetricsEndpoint>> StartEndpoint(
    const ServerFlags& flags, const Access& access, ServerMetrics& metrics) {
  if (flags.metrics_listen.empty()) return nullptr;
  ASSIGN_OR_RETURN(const std::string address,
                   Resolve(flags, flags.metrics_listen));
  ASSIGN_OR_RETURN(auto endpoint,
                   MetricsEndpoint::Start(address, access, metrics));
  Announce(flags, "metrics", address, endpoint->port());
  return endpoint;
}

const char* Describe(const AccessOptions& access) {
  if (!access.has_tls()) return "no TLS";
  if (access.client_ca.empty())
    return access.has_tokens() ? "TLS and tokens" : "TLS, open to all";
  return access.has_tokens() ? "TLS, client certificates and tokens"
                             : "TLS and client certificates";
}

std::string WhereRowsAre(const DurabilityOptions& options) {
  if (options.data_dir.empty())
    return "the rows are in memory only, and go when the server stops";
  return "the rows are kept in " +
         FileSystem::Real().RealPath(options.data_dir);
}

// A thread that is stuck on --checkpoint-dir cannot be stopped. By the time
// that this gives up on it no call is being answered, so the rows can be made
// safe.
std::jthread LeaveIfStuck(const Durability& durability) {
  return std::jthread([&durability](const std::stop_token& stop) {
    if (!Sleep(stop, std::chrono::seconds(8))) return;
    spdlog::warn(
        "not waiting for work that is stuck, as on a hung --checkpoint-dir");
    const absl::Status status = durability.Persist({});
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
  // The usual soft limit is 1,024, and each trainer has a connection.
  if (rlimit files = {}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

absl::Status Serve(const ServerFlags& flags) {
  const StopSignals stop({SIGINT, SIGTERM});
  TuneProcess(flags.memory);

  ASSIGN_OR_RETURN(const auto access, Access::Open(flags.access));
  ServerMetrics metrics(flags.shard, flags.cluster.elastic() ? 0 : flags.shards,
                        *access);
  ASSIGN_OR_RETURN(const auto endpoint, StartEndpoint(flags, *access, metrics));
  ASSIGN_OR_RETURN(const std::string address, Resolve(flags, flags.listen));
  RETURN_IF_ERROR(AddressesOf(flags, address).status());
  const auto pause = [&](SteadyClock::duration time) {
    return !stop.WaitUntil(SteadyClock::now() + time);
  };
  ShardServer server(flags, {FileSystem::Private(), FileSystem::Real()});
  RETURN_IF_ERROR(server.Recover(pause));
  Node* const node = server.node();
  const MemoryWatch memory_watch(flags.memory, server.shard().memory());
  ASSIGN_OR_RETURN(auto services, server.Start(metrics.rpcs()));
  Transfers transfers(flags.memory.request_bytes / 2);
  std::optional<LaneServer> lanes(std::in_place, services,
                                  flags.memory.lane_bytes(), transfers, *access,
                                  metrics.rpcs());
  // Again, since another server may have taken the socket during recovery.
  ASSIGN_OR_RETURN(const auto addresses, AddressesOf(flags, address));
  ASSIGN_OR_RETURN(
      auto listener,
      RpcServer::Start(addresses, transfers, *access, metrics.rpcs(), *lanes,
                       std::move(services)));
  std::optional<ShardMetrics> shard_metrics(
      std::in_place, server.shard(), server.durability(), server.groups(), node,
      flags.memory.limit_bytes, flags.durability.data_dir,
      server.checkpoints() ? std::optional(server.checkpoints()->directory)
                           : std::nullopt);
  metrics.Attach(
      std::bind_front(&ShardMetrics::Collect, &*shard_metrics),
      [node] { return node ? node->CheckReady() : absl::OkStatus(); });
  const std::string bound =
      Announce(flags, "listening", address, listener->port());
  lanes->Start(bound, flags.unix_socket);
  if (node)
    node->Join(flags.cluster.advertise.empty() ? bound
                                               : flags.cluster.advertise);
  spdlog::info("version {}, {}, {} slots, {} threads, {} MiB, on {} with {}",
               SHERWOOD_VERSION,
               node ? absl::StrCat("cluster '", flags.cluster.name, "'")
                    : absl::StrCat("shard ", flags.shard, " of ", flags.shards),
               flags.slots, flags.threads, flags.memory.limit_bytes >> 20,
               bound, Describe(flags.access));
  spdlog::info(WhereRowsAre(flags.durability));
  NotifySystemd("READY=1");

  spdlog::info("stopping on SIG{}", sigabbrev_np(stop.Wait()));
  if (node) HandOver(*node, pause);
  metrics.Detach();
  server.Interrupt();
  {
    const std::jthread watch = LeaveIfStuck(server.durability());
    lanes->Stop();
    listener = nullptr;
    lanes.reset();
    server.StopWork();
    shard_metrics.reset();
  }
  return server.durability().Close();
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
