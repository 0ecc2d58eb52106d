#pragma once

#include <csignal>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "bench/load.h"
#include "bench/scrape.h"

namespace sherwood::bench {

// A server with default settings but for its memory, or with no limit if that
// is 0.
inline LocalCluster StartWithMemory(size_t memory_bytes,
                                    const std::string& folder) {
  std::vector<std::string> flags = {"--log-level=warning",
                                    "--metrics-listen=127.0.0.1:0"};
  if (memory_bytes > 0)
    flags.push_back(absl::StrCat("--memory-limit=", memory_bytes >> 20, "MiB"));
  return Must(LocalCluster::Start(1, 0, flags, folder));
}

// Kills the server, and returns the seconds until it serves again.
inline double TimeRestart(LocalCluster& cluster) {
  cluster.servers[0]->Stop(SIGKILL);
  const auto start = SteadyClock::now();
  Must(cluster.Restart(0));
  return SecondsSince(start);
}

// Of the files whose names start so. They may come and go meanwhile.
inline double BytesIn(const std::string& folder,
                      const std::string& prefix = "") {
  uintmax_t bytes = 0;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(folder)) {
    std::error_code error;
    const uintmax_t size = entry.file_size(error);
    if (!error && entry.path().filename().string().starts_with(prefix))
      bytes += size;
  }
  return static_cast<double>(bytes);
}

// A server's metrics, summed over its tables.
struct SpillFigures {
  static SpillFigures Of(const ServerProcess& server) {
    const std::string metrics = ScrapeMetrics(server);
    const auto sum = [&](const char* name) {
      return SumOf(metrics, absl::StrCat("sherwood_table_", name));
    };
    return {sum("rows"),
            sum("cold_rows"),
            sum("cold_index_bytes"),
            sum("cold_hits_total"),
            sum("spilled_rows_total"),
            sum("disk_written_bytes_total")};
  }

  double rows;
  double cold_rows;
  double index_bytes;
  double cold_hits;
  double spilled_rows;
  double written_bytes;
};

}  // namespace sherwood::bench
