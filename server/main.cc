#include <malloc.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <cstdio>
#include <cstring>

#include "core/status.h"
#include "core/stop_signals.h"
#include "server/flags.h"
#include "server/listen_address.h"
#include "server/service/admin_service.h"
#include "server/service/checkpoints_service.h"
#include "server/service/rows_service.h"
#include "server/service/rpc_server.h"

namespace sherwood {
namespace {

absl::StatusOr<std::unique_ptr<Durability>> Recover(const ServerFlags& flags,
                                                    Shard& shard) {
  const auto start = SteadyClock::now();
  ASSIGN_OR_RETURN(auto durability, Durability::Open(FileSystem::Real(),
                                                     flags.durability, shard));
  const std::vector<Catalog::Table> tables = shard.catalog().List();
  uint64_t rows = 0;
  for (const Catalog::Table& table : tables) rows += shard.Usage(*table).rows;
  if (!tables.empty()) {
    spdlog::info(
        "recovered {} tables and {} rows in {:.1f} s", tables.size(), rows,
        std::chrono::duration<double>(SteadyClock::now() - start).count());
  }
  return durability;
}

// Null if there is no directory.
absl::StatusOr<std::unique_ptr<Checkpoints>> OpenCheckpoints(
    const ServerFlags& flags, Shard& shard, const Durability& durability) {
  if (flags.checkpoint_dir.empty()) {
    if (std::ranges::none_of(shard.catalog().List(),
                             &Catalog::Entry::needs_load))
      return nullptr;
    return Invalid(
        "a restore was cut short, and finishing it needs --checkpoint-dir");
  }
  RETURN_IF_ERROR(MakeDirectories(FileSystem::Real(), flags.checkpoint_dir));
  return std::make_unique<Checkpoints>(
      shard, CheckpointDirectory(FileSystem::Real(), flags.checkpoint_dir),
      durability);
}

absl::Status Serve(const ServerFlags& flags) {
  const StopSignals stop({SIGINT, SIGTERM});
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // The write fails instead, as on a full disk.
  // gRPC allocates a buffer for each read. Left alone, malloc would map it and
  // fault it in every time.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);

  ASSIGN_OR_RETURN(std::string address,
                   ResolveListenAddress(flags.listen, flags.insecure));
  Shard shard(flags.shard, SlotMap::Fixed(flags.slots, flags.shards),
              SystemMicros);
  ASSIGN_OR_RETURN(const auto durability, Recover(flags, shard));
  ASSIGN_OR_RETURN(auto checkpoints,
                   OpenCheckpoints(flags, shard, *durability));
  Budget replies(flags.request_memory_bytes / 2);
  ASSIGN_OR_RETURN(
      auto server,
      RpcServer::Start(
          address, flags.request_memory_bytes / 2,
          {{RowsService(shard, *durability, replies), flags.threads},
           {AdminService(shard), 1},
           {CheckpointsService(checkpoints.get()), 1}}));
  address =
      absl::StrCat(address.substr(0, address.rfind(':') + 1), server->port());
  spdlog::info("version {}, shard {} of {}, {} slots, {} threads, on {}",
               SHERWOOD_VERSION, flags.shard, flags.shards, flags.slots,
               flags.threads, address);
  // Launchers wait for this line, the only one on standard output.
  std::printf("listening on %s\n", address.c_str());
  std::fflush(stdout);

  spdlog::info("stopping on SIG{}", sigabbrev_np(stop.Wait()));
  server = nullptr;
  checkpoints = nullptr;
  return durability->Close();
}

}  // namespace
}  // namespace sherwood

int main(int argc, char** argv) {
  const auto parsed = sherwood::ParseServerFlags(argc, argv);
  const auto* flags = std::get_if<sherwood::ServerFlags>(&parsed);
  if (flags == nullptr) return *std::get_if<int>(&parsed);
  spdlog::set_default_logger(
      spdlog::stderr_color_mt("shard " + std::to_string(flags->shard)));
  spdlog::set_level(spdlog::level::from_str(flags->log_level));
  const absl::Status status = sherwood::Serve(*flags);
  if (!status.ok()) spdlog::error(std::string(status.message()));
  if (absl::IsInvalidArgument(status)) return 2;  // As for any bad flag.
  return status.ok() ? 0 : 1;
}
