#include "server/rpc/lane_server.h"

#include <spdlog/spdlog.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <cstring>

#include "base/sleep.h"
#include "core/limits.h"

namespace sherwood {
namespace {

// Events have these ids, or else a connection's.
constexpr uint64_t kStopEvent = UINT64_MAX;
constexpr uint64_t kListenerEvent = UINT64_MAX - 1;

constexpr size_t kMostStrangers = 2 * size_t{LaneSocket::kBacklog};
constexpr std::chrono::seconds kLongestIdleLane{30};

// A reply may have this much besides what Route::MostReplyBytes counts.
constexpr size_t kUsualHeadBytes = 16 << 10;

Rope PrivateCopyOf(const Rope& shared) {
  const auto bytes =
      std::make_shared<PooledArray<std::byte>>(shared.ToArray<std::byte>());
  Rope copy;
  copy.Append(bytes->span(), bytes);
  return copy;
}

}  // namespace

struct LaneServer::Call {
  std::shared_ptr<ServedLane> lane;  // It is null once the call has ended.
  const Route& route;
  size_t request_bytes;
  SteadyClock::time_point arrived = SteadyClock::now();
  Budget::Grant reply_grant;
};

LaneServer::LaneServer(std::span<const HostedService> services,
                       size_t limit_bytes, Transfers& transfers,
                       const Access& access, RpcMetrics& metrics)
    : transfers_(transfers),
      access_(access),
      metrics_(metrics),
      lanes_(limit_bytes, metrics) {
  const auto rows = std::ranges::find_if(services, [](const auto& hosted) {
    return hosted.service.contains(kLaneMethods[0]);
  });
  SHERWOOD_INVARIANT(rows != services.end());
  thread_count_ = rows->threads;
  for (const char* path : kLaneMethods)
    routes_.push_back({rows->service.at(path), metrics.Of(path)});
}

LaneServer::~LaneServer() {
  Stop();
  MutexLock lock(mutex_);
  while (calls_ > 0) no_calls_.wait(lock);
}

void LaneServer::Start(const std::string& address,
                       const std::string& unix_socket) {
  LaneOffer offer = {.socket_name = RandomId(),
                     .unix_socket = FileId::Of(unix_socket)};
  address.copy(offer.address.data(), offer.address.size() - 1);
  listener_ = LaneSocket::Listen(offer.socket_name);
  epoll_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
  stop_ = Descriptor(eventfd(0, EFD_CLOEXEC));
  if (LanePlace().empty() || !LaneRegion::MakeFile(0).is_open() ||
      !Watch(stop_.get(), kStopEvent, EPOLLIN) ||
      !Watch(listener_.descriptor(), kListenerEvent, EPOLLIN | EPOLLET)) {
    spdlog::info("the system allows no shared memory, so all calls use gRPC");
    return;
  }
  for (unsigned i = 0; i < thread_count_; ++i)
    threads_.emplace_back([this] { Poll(); });
  threads_.emplace_back([this](const std::stop_token& stop) {
    while (Sleep(stop, std::chrono::seconds(1))) {
      while (lanes_.CloseOneIdleFor(kLongestIdleLane)) {
      }
    }
  });
  const MutexLock lock(mutex_);
  offer_ = offer;
}

void LaneServer::Stop() {
  if (stop_.is_open()) eventfd_write(stop_.get(), 1);
  threads_.clear();
  listener_ = {};
  lanes_.CloseAll();
  const MutexLock lock(mutex_);
  offer_.reset();
  strangers_.clear();
}

std::string LaneServer::Offer(std::string_view place,
                              std::string_view authorization,
                              size_t message_bytes) {
  // While calls wait for memory, a lane would take more of it, and its calls
  // would be sent back to gRPC to wait their turn.
  if (place != LanePlace() || transfers_.HasLine()) return "";
  const size_t capacity = lanes_.CapacityFor(message_bytes + kUsualHeadBytes);
  const MutexLock lock(mutex_);
  if (!offer_ || capacity == 0) return "";
  const LaneTickets::Ticket ticket = {capacity, std::string(authorization)};
  tickets_.Add(ticket);
  LaneOffer offer = *offer_;
  offer.ticket = ticket.secret;
  offer.countersign = ticket.countersign;
  offer.capacity = capacity;
  return {reinterpret_cast<const char*>(&offer), sizeof(offer)};
}

bool LaneServer::Watch(int descriptor, uint64_t id, uint32_t events) const {
  epoll_event event = {.events = events, .data = {.u64 = id}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) == 0;
}

// A thread takes one event at a time, and leaves the rest to other threads.
// Events are edges, so a call needs no system call to arm its lane again.
void LaneServer::Poll() {
  while (true) {
    epoll_event event = {};
    if (epoll_wait(epoll_.get(), &event, 1, -1) != 1) continue;
    const uint64_t id = event.data.u64;
    if (id == kStopEvent) return;
    if (id == kListenerEvent) {
      AcceptStrangers();
    } else if (const auto lane = lanes_.Find(id); lane == nullptr) {
      Greet(id);
    } else if ((event.events & ~uint32_t{EPOLLIN}) != 0) {
      lanes_.Close(*lane);
    } else {
      Receive(lane);
    }
  }
}

// Any connection that this leaves has come since, with an event of its own.
void LaneServer::AcceptStrangers() {
  for (int i = 0; i <= LaneSocket::kBacklog; ++i) {
    LaneSocket socket = listener_.Accept();
    if (!socket.is_open()) return;
    const MutexLock lock(mutex_);
    const uint64_t id = ++connections_;
    if (Watch(socket.descriptor(), id, EPOLLIN | EPOLLRDHUP | EPOLLET))
      strangers_[id] = std::move(socket);
    if (strangers_.size() > kMostStrangers)
      strangers_.erase(strangers_.begin());
  }
}

void LaneServer::Greet(uint64_t id) {
  LaneSocket socket;
  {
    const MutexLock lock(mutex_);
    const auto stranger = strangers_.extract(id);
    if (stranger.empty()) return;
    socket = std::move(stranger.mapped());
  }
  LaneSecret secret = {};
  if (socket.Receive(BytesIn(secret)) != sizeof(secret)) return;
  if (const auto ticket = tickets_.Redeem(secret))
    lanes_.Open(id, std::move(socket), *ticket);
}

void LaneServer::Receive(const std::shared_ptr<ServedLane>& lane) {
  LaneRequest request = {};
  const std::optional<size_t> size = lane->socket.Receive(BytesIn(request));
  if (!size) return;
  if (size != sizeof(request) || request.method >= routes_.size() ||
      request.bytes > lane->region->capacity() || lane->has_call.exchange(true))
    return lanes_.Close(*lane);
  // gRPC refuses such a request, in its own words.
  if (request.bytes > kMaxMessageBytes)
    return Answer(*lane, LaneAnswer::kBusy, 0);
  Handle(std::make_shared<Call>(
      Call{lane, routes_[request.method], request.bytes}));
}

void LaneServer::Handle(const std::shared_ptr<Call>& call) {
  const std::shared_ptr<ServedLane> lane = call->lane;
  const Route& route = call->route;
  const absl::StatusOr<Role> role =
      Authenticate(access_, metrics_, lane->authorization);
  if (!role.ok()) return Answer(*lane, LaneAnswer::kRefused, 0, role.status());
  if (const absl::Status refusal = route.Admit(*role); !refusal.ok())
    return Finish(*call, refusal);

  const Budget::Grant request_grant =
      transfers_.TakeIfFree(Transfers::kRequest, call->request_bytes);
  if (request_grant == nullptr) return Answer(*lane, LaneAnswer::kBusy, 0);
  Rope request = lane->region->View(call->request_bytes, lane);
  if (route.method.reply_bytes) {
    // The client must not ask for more once its reply has been measured.
    request = PrivateCopyOf(request);
    const size_t bytes = route.MostReplyBytes(request);
    if (bytes + kUsualHeadBytes > lane->region->capacity())
      return Answer(*lane, LaneAnswer::kTooSmall, 0);
    call->reply_grant = transfers_.TakeIfFree(Transfers::kReply, bytes);
    if (call->reply_grant == nullptr)
      return Answer(*lane, LaneAnswer::kBusy, 0);
  }

  {
    const MutexLock lock(mutex_);
    ++calls_;
  }
  route.method.handler(request,
                       [this, call](const absl::StatusOr<Rope>& reply) {
                         Finish(*call, reply);
                         const MutexLock lock(mutex_);
                         if (--calls_ == 0) no_calls_.notify_all();
                       });
}

void LaneServer::Finish(Call& call, const absl::StatusOr<Rope>& reply) {
  const std::shared_ptr<ServedLane> lane = std::move(call.lane);
  const Budget::Grant grant = std::move(call.reply_grant);
  call.route.Count(call.arrived, call.request_bytes, reply);
  metrics_.CountLaneCall();
  if (!reply.ok()) {
    spdlog::debug("refused a call through shared memory: {}",
                  reply.status().ToString());
    return Answer(
        *lane,
        IsRefusal(reply.status()) ? LaneAnswer::kRefused : LaneAnswer::kFailed,
        0, reply.status());
  }
  // The client takes this for a lost reply, and tries again by gRPC.
  if (reply->size() > lane->region->capacity()) return lanes_.Close(*lane);
  lane->region->Write(*reply);
  Answer(*lane, LaneAnswer::kReply, reply->size());
}

void LaneServer::Answer(ServedLane& lane, LaneAnswer::Kind kind,
                        size_t reply_bytes, const absl::Status& error) {
  LaneAnswer answer;
  answer.Set(kind, error);
  if (kind == LaneAnswer::kReply) answer.bytes = reply_bytes;
  lane.last_used = SteadyClock::now();
  lane.has_call = false;
  if (!lane.socket.Send(answer.wire())) lanes_.Close(lane);
}

}  // namespace sherwood
