// A snapshot is all of one server's rows, each slot as it was at one point in
// its stream of mutations. The log goes on from there. Of cold rows it has only
// the index, and the names of their files.

#pragma once

#include <atomic>
#include <stop_token>
#include <string>

#include "server/engine/engine.h"
#include "storage/file/frames.h"

namespace sherwood {

inline constexpr FileKind kSnapshotKind = "snap";

// Writes a snapshot, and returns its size.
absl::StatusOr<uint64_t> WriteSnapshot(FileSystem& files,
                                       const std::string& path, Shard& shard,
                                       const std::stop_token& stop,
                                       std::atomic<uint64_t>& done_bytes);

// Loads a snapshot into a shard that has its tables and no rows, and returns
// its size. It skips the tables that have since been dropped.
absl::StatusOr<uint64_t> LoadSnapshot(FileSystem& files,
                                      const std::string& path, Engine& engine);

}  // namespace sherwood
