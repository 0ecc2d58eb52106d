#include "server/rpc/open_lanes.h"

#include <algorithm>

namespace sherwood {
namespace {

// A lane's memory is a whole number of these.
constexpr size_t kLaneStepBytes = 256 << 10;

// A lane that is in steady use stays, or clients would take turns to make them.
constexpr std::chrono::seconds kIdleBeforeMakingWay{1};

}  // namespace

ServedLane::~ServedLane() {
  if (!leaves_pages) region->Discard();
  metrics.CountLaneClosed(LaneRegion::kHeaderBytes + region->capacity());
}

size_t OpenLanes::CapacityFor(size_t message_bytes) const {
  const size_t least = LaneRegion::kHeaderBytes + message_bytes;
  // The next batch may be somewhat larger.
  const size_t steps = std::min((least + least / 8) / kLaneStepBytes + 1,
                                budget_.limit_bytes() / kLaneStepBytes);
  const size_t bytes = steps * kLaneStepBytes;
  return bytes >= least ? bytes - LaneRegion::kHeaderBytes : 0;
}

void OpenLanes::Open(uint64_t id, LaneSocket socket,
                     const LaneTickets::Ticket& ticket) {
  const size_t bytes = LaneRegion::kHeaderBytes + ticket.capacity;
  Budget::Grant room = budget_.Take(bytes);
  while (room == nullptr && CloseOneIdleFor(kIdleBeforeMakingWay))
    room = budget_.Take(bytes);
  if (room == nullptr) return;
  const Descriptor file = LaneRegion::MakeFile(ticket.capacity);
  std::unique_ptr<LaneRegion> region = LaneRegion::Map(file, ticket.capacity);
  if (region == nullptr) return;
  region->MarkIdle();
  metrics_.CountLaneOpened(bytes);
  const std::shared_ptr<ServedLane> lane(
      new ServedLane{id, std::move(socket), ticket.authorization,
                     std::move(room), std::move(region), metrics_});
  {
    const MutexLock lock(mutex_);
    lanes_[id] = lane;
  }
  if (!lane->socket.Send(BytesIn(ticket.countersign), file)) Close(*lane);
}

std::shared_ptr<ServedLane> OpenLanes::Find(uint64_t id) {
  const MutexLock lock(mutex_);
  const auto found = lanes_.find(id);
  return found == lanes_.end() ? nullptr : found->second;
}

void OpenLanes::Close(const ServedLane& lane) {
  lane.socket.HangUp();
  const MutexLock lock(mutex_);
  lanes_.erase(lane.id);
}

bool OpenLanes::CloseOneIdleFor(SteadyClock::duration time) {
  std::shared_ptr<ServedLane> oldest;  // It is freed after the lock is.
  const MutexLock lock(mutex_);
  SteadyClock::time_point since = SteadyClock::now() - time;
  for (const auto& [id, lane] : lanes_) {
    const SteadyClock::time_point used = lane->last_used;
    if (used >= since || !lane->region->is_idle()) continue;
    oldest = lane;
    since = used;
  }
  if (oldest == nullptr || !oldest->region->Revoke()) return false;
  lanes_.erase(oldest->id);
  return true;
}

void OpenLanes::CloseAll() {
  const MutexLock lock(mutex_);
  for (const auto& [id, lane] : lanes_) {
    lane->leaves_pages = !lane->region->Revoke();
    lane->socket.StopReceiving();
  }
  lanes_.clear();
}

}  // namespace sherwood
