#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "os/descriptor.h"
#include "server/rpc/lane_tickets.h"
#include "server/rpc/open_lanes.h"
#include "server/rpc/route.h"
#include "server/rpc/transfers.h"

namespace sherwood {

// A LaneServer serves pulls and writes through shared memory, as
// transport/lane_protocol.h describes. It never waits for a client.
// Thread-safe.
//
// A write's request lies where its client can still change it, so the handler
// must copy each byte out before it checks it.
class LaneServer {
 public:
  // It takes the lanes' methods from `services`, and has as many threads as
  // their service does. Calls take their memory from `transfers`, as gRPC's do,
  // and the lanes themselves hold at most `limit_bytes`.
  LaneServer(std::span<const HostedService> services, size_t limit_bytes,
             Transfers& transfers, const Access& access, RpcMetrics& metrics);
  // Waits for the calls in flight to be answered.
  ~LaneServer();

  // Begins to offer lanes, unless the system refuses. The server serves gRPC at
  // the numeric `address`, and at `unix_socket` if that is not empty.
  void Start(const std::string& address, const std::string& unix_socket)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Takes no more calls.
  void Stop() ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns the trailer for an authenticated call whose kLaneHeader is `place`,
  // and whose request and reply have at most `message_bytes`. It is empty if
  // there is no lane to offer.
  std::string Offer(std::string_view place, std::string_view authorization,
                    size_t message_bytes) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Call;

  bool Watch(int descriptor, uint64_t id, uint32_t events) const;
  void Poll();
  void AcceptStrangers() ABSL_LOCKS_EXCLUDED(mutex_);
  void Greet(uint64_t id) ABSL_LOCKS_EXCLUDED(mutex_);
  void Receive(const std::shared_ptr<ServedLane>& lane);
  void Handle(const std::shared_ptr<Call>& call);
  void Finish(Call& call, const absl::StatusOr<Rope>& reply);
  void Answer(ServedLane& lane, LaneAnswer::Kind kind, size_t reply_bytes,
              const absl::Status& error = absl::OkStatus());

  Transfers& transfers_;
  const Access& access_;
  RpcMetrics& metrics_;
  std::vector<Route> routes_;  // These are in the order of kLaneMethods.
  unsigned thread_count_ = 0;
  LaneTickets tickets_;
  OpenLanes lanes_;

  LaneSocket listener_;
  Descriptor epoll_;
  Descriptor stop_;
  std::vector<std::jthread> threads_;

  Mutex mutex_;
  // What all offers have in common, while the server makes any.
  std::optional<LaneOffer> offer_ ABSL_GUARDED_BY(mutex_);
  // Connections that have not yet sent a ticket, by ids that only grow.
  std::map<uint64_t, LaneSocket> strangers_ ABSL_GUARDED_BY(mutex_);
  uint64_t connections_ ABSL_GUARDED_BY(mutex_) = 0;
  std::condition_variable no_calls_;
  size_t calls_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace sherwood
