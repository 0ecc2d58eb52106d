#include "transport/lane_pool.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_replace.h"
#include "os/address.h"
#include "os/unix_socket.h"

namespace sherwood::internal {
namespace {

// A pool waits this long for a lane to open, and again after one has not.
constexpr std::chrono::seconds kOpeningPatience{1};

size_t CapacityOf(const std::unique_ptr<Lane>& lane) {
  return lane->region->capacity();
}

}  // namespace

bool Lane::Send(uint32_t method, const Rope& request) const {
  region->Write(request);
  const LaneRequest message = {method, request.size()};
  return socket.Send(BytesIn(message));
}

bool Lane::Receive(LaneAnswer& answer) {
  const std::optional<size_t> size = socket.Receive(BytesIn(answer));
  if (!size) return false;
  is_sound = *size >= offsetof(LaneAnswer, message) &&
             answer.kind <= LaneAnswer::kBusy &&
             answer.bytes <= (answer.kind == LaneAnswer::kReply
                                  ? region->capacity()
                                  : answer.message.size()) &&
             *size == answer.wire().size();
  if (!is_sound)
    answer.Set(LaneAnswer::kFailed, absl::UnavailableError(kLaneClosedMessage));
  return true;
}

std::unique_ptr<Lane> LanePool::Take(size_t request_bytes) {
  const MutexLock lock(mutex_);
  FinishOpenings();
  while (!idle_.empty() && CapacityOf(idle_.back()) >= request_bytes) {
    std::unique_ptr<Lane> lane = std::move(idle_.back());
    idle_.pop_back();
    if (lane->region->Claim()) return lane;
  }
  return nullptr;
}

void LanePool::GiveBack(std::unique_ptr<Lane> lane) {
  lane->region->MarkIdle();
  const MutexLock lock(mutex_);
  Insert(std::move(lane));
}

Rope LanePool::LendReply(std::unique_ptr<Lane> lane, size_t bytes) {
  const std::shared_ptr<Lane> loan(
      lane.release(), [pool = shared_from_this()](Lane* lent) {
        pool->GiveBack(std::unique_ptr<Lane>(lent));
      });
  return loan->region->View(bytes, loan);
}

LanePool::News LanePool::Listen() const {
  const MutexLock lock(mutex_);
  if (idle_.empty()) return kNoNews;
  // A server marks a lane that it takes back before it closes it.
  const bool has_ended = idle_.back()->socket.HasEnded();
  if (!idle_.back()->region->is_idle()) return kNoNews;
  return has_ended ? kServerHasGone : kServerIsThere;
}

bool LanePool::WantsOffer() const {
  const MutexLock lock(mutex_);
  return openings_.empty() && SteadyClock::now() >= paused_until_ &&
         !LanePlace().empty();
}

void LanePool::Accept(std::string_view trailer, std::string_view peer) {
  LaneOffer offer = {};
  if (trailer.size() != sizeof(offer)) return;
  std::memcpy(&offer, trailer.data(), sizeof(offer));
  offer.address.back() = '\0';
  const MutexLock lock(mutex_);
  if (!IsDirect(offer, peer)) return Pause();
  // The smaller lane goes first, since the server may need its room.
  if (!idle_.empty() && CapacityOf(idle_.front()) < offer.capacity)
    idle_.erase(idle_.begin());
  auto lane = std::make_unique<Lane>();
  lane->socket = LaneSocket::Connect(offer.socket_name);
  if (!lane->socket.Send(BytesIn(offer.ticket))) return Pause();
  openings_.push_back({std::move(lane), offer});
}

void LanePool::Clear() {
  const MutexLock lock(mutex_);
  idle_.clear();
  openings_.clear();
}

// Whoever dials a proxy or a tunnel means the calls to go through it.
bool LanePool::IsDirect(const LaneOffer& offer, std::string_view peer) const {
  if (const std::optional<std::string> path = SocketPathOf(address_))
    return offer.unix_socket != FileId() &&
           offer.unix_socket == FileId::Of(*path);
  // A peer is a URI, such as "ipv4:127.0.0.1:7440" or "ipv6:%5B::1%5D:7440".
  const absl::StatusOr<Address> reached = ParseAddress(
      absl::StrReplaceAll(std::string(peer.substr(peer.find(':') + 1)),
                          {{"%5B", "["}, {"%5D", "]"}}));
  const absl::StatusOr<Address> own = ParseAddress(offer.address.data());
  return reached.ok() && own.ok() && reached->port == own->port &&
         (reached->host == own->host || own->host == "0.0.0.0" ||
          own->host == "::");
}

void LanePool::FinishOpenings() {
  for (auto opening = openings_.begin(); opening != openings_.end();) {
    auto& [lane, offer, since] = *opening;
    LaneSecret countersign = {};
    Descriptor file;
    const std::optional<size_t> size =
        lane->socket.Receive(BytesIn(countersign), &file);
    if (!size && SteadyClock::now() < since + kOpeningPatience) {
      ++opening;
      continue;
    }
    if (size == sizeof(countersign) && countersign == offer.countersign)
      lane->region = LaneRegion::Map(file, offer.capacity);
    if (lane->region != nullptr) {
      Insert(std::move(lane));
    } else {
      Pause();
    }
    opening = openings_.erase(opening);
  }
}

void LanePool::Insert(std::unique_ptr<Lane> lane) {
  const auto place =
      std::ranges::upper_bound(idle_, CapacityOf(lane), {}, CapacityOf);
  idle_.insert(place, std::move(lane));
}

void LanePool::Pause() {
  paused_until_ = SteadyClock::now() + kOpeningPatience;
}

}  // namespace sherwood::internal
