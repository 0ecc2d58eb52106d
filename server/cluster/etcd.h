#pragma once

#include <google/protobuf/message_lite.h>

#include <atomic>
#include <deque>
#include <map>

#include "server/cluster/options.h"
#include "storage/file/file_system.h"
#include "transport/channel.h"

namespace sherwood {

// The keys of one cluster in etcd. A call tries one endpoint, for a second, and
// after a failure the next call tries another. Thread-safe.
class Etcd {
 public:
  struct Entry {
    std::vector<std::byte> value;
    int64_t created = 0;  // Both numbers are etcd's revisions.
    int64_t modified = 0;
  };

  struct Listing {
    std::vector<Entry> entries;  // In order of key.
    size_t count = 0;            // It includes the keys that were left out.
    int64_t revision = 0;        // The revision of all of etcd.
  };

  struct Swap {
    // When each of some keys was last modified, or 0 if it must be absent.
    std::map<std::string, int64_t> expected;
    std::string key;
    Bytes value;
    int64_t lease = 0;
    std::string removed;  // A prefix of keys to remove, unless it is empty.
  };

  static absl::StatusOr<std::unique_ptr<Etcd>> Open(
      const ClusterOptions& options);

  // Returns the key as an operator would name it.
  std::string FullKey(const std::string& key) const { return prefix_ + key; }

  // Lists the keys that begin with `start`, and have been modified after
  // revision `known`.
  absl::StatusOr<Listing> List(const std::string& start, int64_t known = 0);

  // Returns the key's new revision, or 0 if things were not as expected.
  absl::StatusOr<int64_t> Put(const Swap& swap);

  absl::StatusOr<int64_t> Grant(std::chrono::seconds time);
  // Returns false if the lease has lapsed.
  absl::StatusOr<bool> Renew(int64_t lease);
  absl::Status Revoke(int64_t lease);

 private:
  template <typename Reply>
  absl::StatusOr<Reply> Call(const char* method,
                             const google::protobuf::MessageLite& request,
                             bool is_stream = false);

  std::string prefix_;
  std::deque<internal::Channel> endpoints_;
  std::atomic<size_t> current_ = 0;
};

}  // namespace sherwood
