#pragma once

#include <map>

#include "server/cluster/link.h"
#include "server/rpc/service.h"

namespace sherwood {

// Receives the batches that other servers send on their links. Thread-safe.
class Inbox {
 public:
  explicit Inbox(LinkContext& context) : context_(context) {}

  Service AsService();

  // When the server of this life last called, if that was recently.
  std::optional<SteadyClock::time_point> LastCallOf(uint64_t life) const
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Sender {
    SteadyClock::time_point called;
    uint64_t batch = 0;
    Rope received;  // The fragments so far, while more are to come.
  };

  absl::StatusOr<Rope> Replicate(const Rope& request);
  // Returns the batch, once it is whole.
  absl::StatusOr<std::optional<Rope>> Assemble(const Rope& request)
      ABSL_LOCKS_EXCLUDED(mutex_);

  LinkContext& context_;
  mutable Mutex mutex_;                                         // Taken last.
  std::map<uint64_t, Sender> senders_ ABSL_GUARDED_BY(mutex_);  // By life.
};

}  // namespace sherwood
