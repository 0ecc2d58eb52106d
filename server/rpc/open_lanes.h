#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "base/clock.h"
#include "base/mutex.h"
#include "server/rpc/budget.h"
#include "server/rpc/lane_tickets.h"
#include "server/rpc/rpc_metrics.h"
#include "transport/lane_protocol.h"
#include "transport/lane_region.h"

namespace sherwood {

// A ServedLane is the server's end of a lane. Its memory goes back to the
// system with the last reference, so never from under a handler.
struct ServedLane {
  ~ServedLane();

  const uint64_t id;
  const LaneSocket socket;
  const std::string authorization;
  const Budget::Grant room;
  const std::unique_ptr<LaneRegion> region;
  RpcMetrics& metrics;

  std::atomic<bool> has_call = false;
  std::atomic<SteadyClock::time_point> last_used = SteadyClock::now();
  // A server that stops leaves the pages to a client that may be reading them.
  std::atomic<bool> leaves_pages = false;
};

// OpenLanes keeps a server's lanes within a bound on their memory. Thread-safe.
class OpenLanes {
 public:
  OpenLanes(size_t limit_bytes, RpcMetrics& metrics)
      : budget_(limit_bytes), metrics_(metrics) {}

  // Returns the capacity of a lane for messages of about this size, or 0 if
  // none could hold them.
  size_t CapacityFor(size_t message_bytes) const;

  // Makes a lane and sends its file to the client, with the countersign. Idle
  // lanes make way for it. If there is still no room, the socket is closed.
  void Open(uint64_t id, LaneSocket socket, const LaneTickets::Ticket& ticket)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns null if the lane has been closed.
  std::shared_ptr<ServedLane> Find(uint64_t id) ABSL_LOCKS_EXCLUDED(mutex_);

  // The client must have gone, broken the protocol, or be waiting for an
  // answer.
  void Close(const ServedLane& lane) ABSL_LOCKS_EXCLUDED(mutex_);

  // Closes the least recently used of the lanes that have been idle so long.
  // Returns false if there is none.
  bool CloseOneIdleFor(SteadyClock::duration time) ABSL_LOCKS_EXCLUDED(mutex_);

  // Closes each lane, once any call that it has is answered.
  void CloseAll() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  Budget budget_;
  RpcMetrics& metrics_;
  Mutex mutex_;
  std::map<uint64_t, std::shared_ptr<ServedLane>> lanes_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
