// What a data directory knows of its elastic cluster.

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "server/state/cluster_state.h"
#include "storage/file/frames.h"

namespace sherwood {

class ServerFiles {
 public:
  struct Ids {
    uint64_t cluster;
    uint64_t server;  // The cluster's id for the directory's copies.
  };

  // With no directory there is nothing to read, and nothing is kept.
  ServerFiles(FileSystem& files, std::string data_dir)
      : files_(files), data_dir_(std::move(data_dir)) {}

  // Returns nothing if the directory has never been in a cluster.
  absl::StatusOr<std::optional<Ids>> ReadIds() const;
  // Returns the server's id. The first call draws it, and ties the directory to
  // the cluster.
  absl::StatusOr<uint64_t> Enroll(uint64_t cluster_id) const;

  // The directory keeps a recent state, which says which of its copies are
  // valid if etcd's data is lost. ReadState returns null if there is none.
  absl::StatusOr<SharedState> ReadState() const;
  absl::Status WriteState(const ClusterState& state) const;

 private:
  absl::StatusOr<std::optional<VersionedBytes>> Read(const char* name,
                                                     FileKind kind) const;

  FileSystem& files_;
  const std::string data_dir_;
};

}  // namespace sherwood
