#include "transport/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>
#include <poll.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <list>

#include "base/mutex.h"
#include "base/random_id.h"
#include "os/unix_socket.h"
#include "transport/grpc_edge.h"
#include "transport/lane_pool.h"
#include "transport/name_watch.h"

namespace sherwood::internal {
namespace {

// These apply to a channel to a host name, while its calls fail or wait.
constexpr std::chrono::milliseconds kCheckNameEvery{250};
constexpr std::chrono::seconds kReconnectAfter{1};
// A server's requests to reconnect are ignored for this long after the last, so
// that a busy client does not spend its time and its ports on handshakes.
constexpr std::chrono::milliseconds kShortestConnection{100};
// No one call can wait for both gRPC and lanes. A thread that has both waits in
// gRPC, which needs it, and looks at the lanes this often, rounded up to
// the end of a millisecond.
constexpr std::chrono::microseconds kLookAtLanesEvery{200};

gpr_timespec ToTimespec(SteadyClock::time_point time) {
  if (time == SteadyClock::time_point::max())
    return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  const std::chrono::nanoseconds left = time - SteadyClock::now();
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(left.count(), GPR_TIMESPAN));
}

std::shared_ptr<grpc::Channel> Open(const std::string& address,
                                    const Identity& identity) {
  KeepGrpcRunning();
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : kTransportArguments)
    arguments.SetInt(name, value);
  // A whole reply may come without waiting for its window to open.
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 8 << 20);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  // Our own retries know what is safe, and need no copy of each request.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // A connection that goes silent is replaced well within the default timeout.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 15'000);
  const std::optional<std::string> socket = SocketPathOf(address);
  if (!identity.server_name.empty()) {
    arguments.SetSslTargetNameOverride(identity.server_name);
  } else if (socket) {
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  }
  auto credentials = grpc::InsecureChannelCredentials();
  if (identity.tls) {
    const auto& [ca, cert, key] = identity.tls->contents;
    credentials = grpc::SslCredentials({ca, key, cert});
  }
  return grpc::CreateCustomChannel(
      socket ? SocketUri(*socket) : "dns:///" + address, credentials,
      arguments);
}

// gRPC 1.51 never closes a connection whose channel went during its handshake.
// So such a channel is kept, until a later one goes.
void Close(std::shared_ptr<grpc::Channel> channel) {
  struct Kept {
    Mutex mutex;
    std::vector<std::shared_ptr<grpc::Channel>> channels ABSL_GUARDED_BY(mutex);
  };
  static Kept& kept = *new Kept;  // gRPC may be gone at exit.
  const MutexLock lock(kept.mutex);
  kept.channels.push_back(std::move(channel));
  std::erase_if(kept.channels, [](const auto& each) {
    return each->GetState(false) != GRPC_CHANNEL_CONNECTING;
  });
}

// A Connection is one of gRPC's channels, what its name meant when it was
// opened, and the lanes to the server that it reaches.
struct Connection {
  // One that only renews another keeps its lanes.
  Connection(const std::string& address, const Identity& identity,
             const Connection* renewed = nullptr)
      : channel(Open(address, identity)),
        name(address),
        lanes(renewed != nullptr ? renewed->lanes
                                 : std::make_shared<LanePool>(address)),
        is_presumed_up(renewed != nullptr) {}
  ~Connection() { Close(channel); }

  // gRPC waits for up to two minutes before it looks up again a name that it
  // did not find, and that cannot be set.
  bool IsOutdated() const {
    return name.has_name() &&
           (name.HasMoved() ||
            (SteadyClock::now() > opened + kReconnectAfter &&
             channel->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE));
  }

  const std::shared_ptr<grpc::Channel> channel;
  grpc::GenericStub stub{channel};
  const NameWatch name;
  const std::shared_ptr<LanePool> lanes;
  // A lane has broken since the last reply, which gRPC may not have noticed.
  std::atomic<bool> is_in_doubt = false;
  // It renews one that worked, and no call on it has ended yet. A write then
  // needs no probe, which would wait for the held pieces of a group's step.
  std::atomic<bool> is_presumed_up;
  const SteadyClock::time_point opened = SteadyClock::now();
};

}  // namespace

struct Channel::State {
  std::shared_ptr<Connection> Current() ABSL_LOCKS_EXCLUDED(mutex) {
    const MutexLock lock(mutex);
    return connection;
  }

  // Replaces the connection of a call that has failed or is slow, if it is
  // outdated. Returns whether it is.
  bool Review(const std::shared_ptr<Connection>& used)
      ABSL_LOCKS_EXCLUDED(mutex) {
    if (!used->IsOutdated()) return false;
    const MutexLock lock(mutex);
    if (connection == used)
      connection = std::make_shared<Connection>(address, identity);
    return true;
  }

  // Gives later calls a new connection, as the server has asked.
  void Renew(const std::shared_ptr<Connection>& used)
      ABSL_LOCKS_EXCLUDED(mutex) {
    const MutexLock lock(mutex);
    if (connection == used &&
        SteadyClock::now() >= used->opened + kShortestConnection)
      connection = std::make_shared<Connection>(address, identity, used.get());
  }

  const std::string& address;
  const Identity identity;
  const std::string client;  // Its name on a Unix socket, and otherwise empty.
  std::atomic<bool> answered = false;
  Mutex mutex;
  std::shared_ptr<Connection> connection ABSL_GUARDED_BY(mutex) =
      std::make_shared<Connection>(address, identity);
};

Channel::Channel(std::string address, const Identity& identity)
    : address_(std::move(address)),
      state_(new State{
          address_, identity,
          SocketPathOf(address_) ? std::to_string(RandomId()) : ""}) {}
Channel::~Channel() = default;

bool Channel::connected() const {
  const std::shared_ptr<Connection> connection = state_->Current();
  const LanePool::News news = connection->lanes->Listen();
  if (news == LanePool::kServerHasGone) {
    connection->is_in_doubt = true;
    connection->lanes->Clear();
  }
  return news == LanePool::kServerIsThere ||
         (!connection->is_in_doubt &&
          (connection->is_presumed_up ||
           connection->channel->GetState(false) == GRPC_CHANNEL_READY));
}

const Identity& Channel::identity() const { return state_->identity; }

bool Channel::has_answered() const { return state_->answered; }

absl::StatusOr<Rope> Channel::AskOnStream(
    const char* method, const Rope& request,
    SteadyClock::time_point deadline) const {
  const std::shared_ptr<Connection> connection = state_->Current();
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  context.set_deadline(ToTimespec(deadline));
  const auto stream = connection->stub.PrepareCall(&context, method, &queue);
  const auto succeeded = [&] {
    void* tag = nullptr;
    bool ok = false;
    return queue.Next(&tag, &ok) && ok;
  };
  grpc::ByteBuffer reply;
  stream->StartCall(&reply);
  bool ok = succeeded();
  if (ok) stream->Write(ToByteBuffer(request), &reply);
  ok = ok && succeeded();
  if (ok) stream->Read(&reply, &reply);
  ok = ok && succeeded();
  if (ok) context.TryCancel();
  grpc::Status status;
  stream->Finish(&status, &reply);
  succeeded();
  if (ok) return TakeRope(reply);
  state_->Review(connection);
  return status.ok() ? absl::UnavailableError("the stream ended with no reply")
                     : FromGrpc(status);
}

struct RpcQueue::State {
  struct Rpc {
    size_t tag;
    Channel::State& channel;
    const char* method;
    SteadyClock::time_point deadline;
    std::shared_ptr<Connection> connection = channel.Current();
  };

  struct GrpcRpc : Rpc {
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
    grpc::ByteBuffer reply;
    grpc::Status status;
  };

  struct LaneRpc : Rpc {
    std::unique_ptr<Lane> lane;  // It is null once the RPC has left the lane.
    Rope request;                // The server may send it on to gRPC.
  };

  void Start(Rpc rpc, const Rope& request);
  void StartOnGrpc(const Rpc& rpc, const Rope& request, bool needs_lane);
  void AwaitGrpc(SteadyClock::time_point until);
  void AwaitLanes(SteadyClock::time_point until);
  void ReceiveAnswer(LaneRpc& rpc);

  // The lane is closed, since its answer may yet come.
  void Abandon(LaneRpc& rpc, absl::Status why) {
    rpc.lane = nullptr;
    ended.push_back({rpc.tag, std::move(why), false});
  }

  void ForgetEndedLanes() {
    on_lanes.remove_if([](const LaneRpc& rpc) { return rpc.lane == nullptr; });
  }

  static void DoubtServer(const Rpc& rpc) {
    rpc.connection->is_in_doubt = true;
    rpc.connection->lanes->Clear();
    rpc.channel.Review(rpc.connection);
  }

  // Cancels the RPCs that wait at an address which their server has left.
  void CheckNames() {
    next_check = SteadyClock::time_point::max();
    for (GrpcRpc* rpc : on_grpc) {
      if (rpc->channel.Review(rpc->connection)) rpc->context.TryCancel();
      Watch(*rpc);
    }
    for (LaneRpc& rpc : on_lanes) {
      if (rpc.channel.Review(rpc.connection))
        Abandon(rpc, absl::CancelledError("the server's name has moved"));
      Watch(rpc);
    }
    ForgetEndedLanes();
  }

  void Watch(const Rpc& rpc) {
    if (rpc.connection->name.has_name())
      next_check = std::min(next_check, SteadyClock::now() + kCheckNameEvery);
  }

  // Calls that stay on lanes never pay for a queue.
  grpc::CompletionQueue& Queue() { return queue ? *queue : queue.emplace(); }

  std::optional<grpc::CompletionQueue> queue;
  std::vector<GrpcRpc*> on_grpc;
  std::list<LaneRpc> on_lanes;
  std::deque<Ended> ended;
  SteadyClock::time_point next_check = SteadyClock::time_point::max();
};

void RpcQueue::State::Start(Rpc rpc, const Rope& request) {
  Watch(rpc);
  const std::optional<uint32_t> method = rpc.channel.identity.may_share_memory
                                             ? LaneMethodOf(rpc.method)
                                             : std::nullopt;
  if (!method) return StartOnGrpc(rpc, request, /*needs_lane=*/false);
  std::unique_ptr<Lane> lane = rpc.connection->lanes->Take(request.size());
  if (lane == nullptr) return StartOnGrpc(rpc, request, /*needs_lane=*/true);
  if (lane->Send(*method, request))
    return on_lanes.push_back({std::move(rpc), std::move(lane), request});
  DoubtServer(rpc);
  ended.push_back({.tag = rpc.tag,
                   .reply = absl::UnavailableError(kLaneClosedMessage),
                   .refused = false,
                   .unsent = true});
}

void RpcQueue::State::StartOnGrpc(const Rpc& rpc, const Rope& request,
                                  bool needs_lane) {
  auto* call = new GrpcRpc{rpc};
  on_grpc.push_back(call);
  grpc::ClientContext& context = call->context;
  if (const std::string& token = rpc.channel.identity.authorization;
      !token.empty())
    context.AddMetadata(kTokenHeader, token);
  if (const std::string& client = rpc.channel.client; !client.empty())
    context.AddMetadata(kClientHeader, client);
  if (needs_lane && rpc.connection->lanes->WantsOffer())
    context.AddMetadata(kLaneHeader, LanePlace());
  context.set_deadline(ToTimespec(rpc.deadline));
  context.AddMetadata(kSizeHeader, std::to_string(request.size()));
  call->reader = rpc.connection->stub.PrepareUnaryCall(
      &context, rpc.method, ToByteBuffer(request), &Queue());
  call->reader->StartCall();
  call->reader->Finish(&call->reply, &call->status, call);
}

void RpcQueue::State::AwaitGrpc(SteadyClock::time_point until) {
  void* tag = nullptr;
  bool ok = false;
  // gRPC rounds a deadline up to a millisecond, even one that has just passed.
  const gpr_timespec deadline = until == SteadyClock::time_point::min()
                                    ? gpr_inf_past(GPR_CLOCK_MONOTONIC)
                                    : ToTimespec(until);
  if (Queue().AsyncNext(&tag, &ok, deadline) !=
      grpc::CompletionQueue::GOT_EVENT)
    return;
  const std::unique_ptr<GrpcRpc> rpc(static_cast<GrpcRpc*>(tag));
  std::erase(on_grpc, rpc.get());
  if (rpc->connection->is_presumed_up) rpc->connection->is_presumed_up = false;
  const auto& trailers = rpc->context.GetServerTrailingMetadata();
  if (!rpc->status.ok()) {
    rpc->channel.Review(rpc->connection);
    // gRPC gives a server no way to add a trailer when it turns a token away.
    return ended.push_back({rpc->tag, FromGrpc(rpc->status),
                            rpc->status.error_code() == grpc::UNAUTHENTICATED ||
                                trailers.contains(kRefusedTrailer)});
  }
  if (!rpc->channel.answered) rpc->channel.answered = true;
  if (rpc->connection->is_in_doubt) rpc->connection->is_in_doubt = false;
  if (trailers.contains(kReconnectTrailer)) rpc->channel.Renew(rpc->connection);
  if (const auto offer = trailers.find(kLaneTrailer);
      offer != trailers.end() && rpc->channel.identity.may_share_memory)
    rpc->connection->lanes->Accept({offer->second.data(), offer->second.size()},
                                   rpc->context.peer());
  ended.push_back({rpc->tag, TakeRope(rpc->reply), false});
}

void RpcQueue::State::AwaitLanes(SteadyClock::time_point until) {
  std::vector<pollfd> sockets;
  sockets.reserve(on_lanes.size());
  for (const LaneRpc& rpc : on_lanes) {
    sockets.push_back({rpc.lane->socket.descriptor(), POLLIN});
    until = std::min(until, rpc.deadline);
  }
  const auto start = SteadyClock::now();
  const int64_t left_ns =
      std::chrono::nanoseconds(std::max(until, start) - start).count();
  const timespec left = {left_ns / 1'000'000'000, left_ns % 1'000'000'000};
  ppoll(sockets.data(), sockets.size(), &left, nullptr);
  const auto now = SteadyClock::now();
  auto socket = sockets.begin();
  for (LaneRpc& rpc : on_lanes) {
    if (socket++->revents != 0) ReceiveAnswer(rpc);
    if (rpc.lane != nullptr && now >= rpc.deadline)
      Abandon(rpc, absl::DeadlineExceededError("Deadline Exceeded"));
  }
  ForgetEndedLanes();
}

void RpcQueue::State::ReceiveAnswer(LaneRpc& rpc) {
  LaneAnswer answer;
  if (!rpc.lane->Receive(answer)) return;
  if (!rpc.lane->is_sound) {
    DoubtServer(rpc);
    return Abandon(rpc, answer.error());
  }
  LanePool& pool = *rpc.connection->lanes;
  if (answer.kind == LaneAnswer::kReply)
    return ended.push_back(
        {rpc.tag, pool.LendReply(std::move(rpc.lane), answer.bytes), false});
  pool.GiveBack(std::move(rpc.lane));
  if (answer.kind == LaneAnswer::kTooSmall || answer.kind == LaneAnswer::kBusy)
    return StartOnGrpc(rpc, rpc.request, answer.kind == LaneAnswer::kTooSmall);
  ended.push_back(
      {rpc.tag, answer.error(), answer.kind == LaneAnswer::kRefused});
}

RpcQueue::RpcQueue() : state_(new State) {}

RpcQueue::~RpcQueue() {
  if (!state_->queue) return;
  state_->Queue().Shutdown();
  state_->AwaitGrpc(SteadyClock::time_point::max());
}

void RpcQueue::Start(const Channel& channel, const char* method,
                     const Rope& request, SteadyClock::time_point deadline,
                     size_t tag) {
  state_->Start({tag, *channel.state_, method, deadline}, request);
}

void RpcQueue::CancelAll() {
  for (State::GrpcRpc* rpc : state_->on_grpc) rpc->context.TryCancel();
  for (State::LaneRpc& rpc : state_->on_lanes)
    state_->Abandon(rpc, absl::CancelledError("CANCELLED"));
  state_->ForgetEndedLanes();
}

std::optional<RpcQueue::Ended> RpcQueue::Next(SteadyClock::time_point until) {
  constexpr auto kAtOnce = SteadyClock::time_point::min();
  State& state = *state_;
  while (state.ended.empty()) {
    if (SteadyClock::now() >= state.next_check) {
      state.CheckNames();
      continue;
    }
    const auto wake = std::min(until, state.next_check);
    if (state.on_lanes.empty()) {
      state.AwaitGrpc(wake);
    } else if (state.on_grpc.empty()) {
      state.AwaitLanes(wake);
    } else {
      // Both have a turn each time, so that neither starves the other.
      state.AwaitLanes(kAtOnce);
      state.AwaitGrpc(
          state.ended.empty()
              ? std::min(wake, SteadyClock::now() + kLookAtLanesEvery)
              : kAtOnce);
    }
    if (state.ended.empty() && SteadyClock::now() >= until) return std::nullopt;
  }
  Ended ended = std::move(state.ended.front());
  state.ended.pop_front();
  return ended;
}

}  // namespace sherwood::internal
