#pragma once

#include <cstdint>
#include <string>

namespace sherwood {

enum class DurabilityMode : uint8_t {
  kCheckpoint,  // Snapshots, and no log.
  kLog,
  kFsync,
};

struct DurabilityOptions {
  std::string data_dir;  // If empty, nothing is kept.
  DurabilityMode mode = DurabilityMode::kLog;
  // Without a log, how often to write a snapshot.
  uint32_t snapshot_seconds = 300;
  // With a log, how large it grows before a snapshot. 0 follows the size of the
  // tables.
  uint64_t log_limit_bytes = 0;
  // No more than about this waits in memory for the log.
  uint64_t log_buffer_bytes = 64 << 20;
  // The limit on the files of cold rows. The disk's own size bounds them too.
  uint64_t disk_limit_bytes = UINT64_MAX;
};

}  // namespace sherwood
