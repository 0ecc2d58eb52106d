#pragma once

#include "server/cluster/etcd.h"
#include "server/state/cluster_state.h"

namespace sherwood {

// The cluster's state in etcd. Thread-safe.
//
// etcd keeps every value that a key has had, so most changes do not rewrite the
// state. The key "state" has a whole one, and "state/01", "state/02" and so on
// have the changes since. Now and then a new whole one replaces them all.
class StateStore {
 public:
  // What etcd held at one moment.
  struct Version {
    SharedState state;  // Null if it had none.
    std::vector<std::byte> encoded;
    int64_t whole_revision = 0;
    int64_t revision = 0;  // That of the last change, or else of the whole.
    size_t changes = 0;
  };
  using SharedVersion = std::shared_ptr<const Version>;

  explicit StateStore(Etcd& etcd) : etcd_(etcd) {}

  // Returns what etcd holds now, and fetches only what is new.
  absl::StatusOr<SharedVersion> Read() ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns false if etcd no longer holds `before`.
  absl::StatusOr<bool> Replace(const Version& before, SharedState after)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // The state's key, as an operator would name it.
  std::string key() const;

 private:
  absl::StatusOr<SharedVersion> ReadAfter(const SharedVersion& known);
  SharedVersion last() ABSL_LOCKS_EXCLUDED(mutex_);
  void set_last(SharedVersion version) ABSL_LOCKS_EXCLUDED(mutex_);

  Etcd& etcd_;
  Mutex mutex_;  // Taken last.
  SharedVersion last_ ABSL_GUARDED_BY(mutex_) = std::make_shared<Version>();
};

}  // namespace sherwood
