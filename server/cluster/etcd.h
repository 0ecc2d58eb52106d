#pragma once

#include <google/protobuf/message_lite.h>

#include <atomic>
#include <deque>
#include <optional>

#include "proto/channel.h"
#include "server/cluster/options.h"

namespace sherwood {

// The keys of one cluster in etcd. A call tries one endpoint, for a second, and
// after a failure the next call tries another. Thread-safe.
class Etcd {
 public:
  struct Entry {
    std::string value;
    int64_t created = 0;  // Revisions.
    int64_t modified = 0;
  };

  static absl::StatusOr<std::unique_ptr<Etcd>> Open(
      const ClusterOptions& options);

  // NOT_FOUND if it is absent, and nothing if it is as of revision `known`.
  absl::StatusOr<std::optional<Entry>> Get(const std::string& key,
                                           int64_t known = 0);
  // Oldest first.
  absl::StatusOr<std::vector<Entry>> List(const std::string& folder);

  // Returns false if the key has changed since `modified`, which is 0 for
  // absent.
  absl::StatusOr<bool> Put(const std::string& key, std::string value,
                           std::optional<int64_t> modified, int64_t lease = 0);

  absl::StatusOr<int64_t> Grant(std::chrono::seconds time);
  // Returns false if the lease has lapsed.
  absl::StatusOr<bool> Renew(int64_t lease);
  absl::Status Revoke(int64_t lease);

 private:
  template <typename Reply>
  absl::StatusOr<Reply> Call(const char* method,
                             const google::protobuf::MessageLite& request);

  std::string prefix_;
  std::deque<internal::Channel> endpoints_;
  std::atomic<size_t> current_ = 0;
};

}  // namespace sherwood
