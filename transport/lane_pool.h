// The client's end of the lanes that lane_protocol.h describes.

#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "transport/lane_protocol.h"
#include "transport/lane_region.h"

namespace sherwood::internal {

inline constexpr char kLaneClosedMessage[] =
    "the server closed its shared memory";

// Destroying a Lane closes it, which abandons any call that it carries.
struct Lane {
  ~Lane() { socket.HangUp(); }

  // Returns false if the server has gone, and so has received nothing.
  bool Send(uint32_t method, const Rope& request) const;

  // Returns false if there is no answer yet. A lane that has broken gives
  // kFailed and UNAVAILABLE, and is no longer `is_sound`.
  bool Receive(LaneAnswer& answer);

  LaneSocket socket;
  std::unique_ptr<LaneRegion> region;
  bool is_sound = true;
};

// A LanePool has the lanes to one server that no call is using. No method waits
// for the server, and no failure is reported: the caller has gRPC. Thread-safe.
class LanePool : public std::enable_shared_from_this<LanePool> {
 public:
  // The address is the one that the client dials.
  explicit LanePool(std::string address) : address_(std::move(address)) {}

  // Returns the largest idle lane, or null if that cannot hold the request.
  std::unique_ptr<Lane> Take(size_t request_bytes) ABSL_LOCKS_EXCLUDED(mutex_);
  void GiveBack(std::unique_ptr<Lane> lane) ABSL_LOCKS_EXCLUDED(mutex_);
  // Returns the reply that lies in the lane, which comes back when that goes.
  Rope LendReply(std::unique_ptr<Lane> lane, size_t bytes);

  // Returns what an idle lane, if there is one, shows of its server.
  enum News : uint8_t { kNoNews, kServerIsThere, kServerHasGone };
  News Listen() const ABSL_LOCKS_EXCLUDED(mutex_);

  // Whether a call that no lane could carry should ask for an offer.
  bool WantsOffer() const ABSL_LOCKS_EXCLUDED(mutex_);
  // Begins to open the lane that a trailer offers, in place of a smaller one.
  // `peer` is gRPC's name for the address that the call reached.
  void Accept(std::string_view trailer, std::string_view peer)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Closes the idle lanes, for when one has broken.
  void Clear() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  // An Opening has sent its ticket, and waits for the server's countersign.
  struct Opening {
    std::unique_ptr<Lane> lane;
    LaneOffer offer;
    SteadyClock::time_point since = SteadyClock::now();
  };

  bool IsDirect(const LaneOffer& offer, std::string_view peer) const;
  void FinishOpenings() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Insert(std::unique_ptr<Lane> lane) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Pause() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string address_;
  mutable Mutex mutex_;
  // These are in order of capacity, and then of last use.
  std::vector<std::unique_ptr<Lane>> idle_ ABSL_GUARDED_BY(mutex_);
  std::vector<Opening> openings_ ABSL_GUARDED_BY(mutex_);
  SteadyClock::time_point paused_until_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood::internal
