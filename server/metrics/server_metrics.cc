#include "server/metrics/server_metrics.h"

#include <prometheus/text_serializer.h>

#include <ctime>

#include "os/machine.h"
#include "os/resident_bytes.h"

namespace sherwood {

void ServerMetrics::Attach(Collect collect, Check check_ready) {
  const MutexLock lock(mutex_);
  collect_ = std::move(collect);
  const MutexLock ready_lock(ready_mutex_);
  check_ready_ = std::move(check_ready);
}

void ServerMetrics::Detach() {
  {
    const MutexLock lock(ready_mutex_);
    check_ready_ = nullptr;
  }
  const MutexLock lock(mutex_);
  collect_ = nullptr;
}

absl::Status ServerMetrics::CheckReady() const {
  const MutexLock lock(ready_mutex_);
  return check_ready_ ? check_ready_()
                      : absl::UnavailableError("recovering or stopping");
}

std::string ServerMetrics::Scrape() {
  Samples samples = {rpcs_.Collect()};
  CollectProcess(samples);
  {
    const MutexLock lock(mutex_);
    samples.Add("sherwood_ready", "1 while /ready says yes.",
                CheckReady().ok());
    if (collect_) collect_(samples);
  }
  return prometheus::TextSerializer().Serialize(samples.families);
}

void ServerMetrics::CollectProcess(Samples& samples) const {
  samples.Add("sherwood_server_info",
              "The server's version, and its place in the cluster.", 1,
              {{"version", SHERWOOD_VERSION},
               {"shard", std::to_string(shard_index_)},
               {"shards", std::to_string(shards_)}});
  samples.Add("process_start_time_seconds", "When the process started.",
              static_cast<double>(started_us_) / 1e6);
  samples.Add("process_cpu_seconds_total",
              "The process's user and system time.",
              static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  samples.Add("process_resident_memory_bytes", "The process's resident memory.",
              ResidentBytes());
  if (const size_t bytes = FreeMemoryBytes(); bytes != SIZE_MAX)
    samples.Add(
        "sherwood_free_memory_bytes",
        "What more the machine and the control group would give the process.",
        bytes);
  if (!access_.options().has_tls()) return;
  samples.Add(
      "sherwood_certificate_expiry_timestamp_seconds",
      "When the server's certificate, or one of its intermediates, expires.",
      access_.tls().expiry_s);
  samples.Add(
      "sherwood_credentials_stale",
      "1 while a file of credentials is bad, and what it last held is in use.",
      access_.stale());
}

}  // namespace sherwood
