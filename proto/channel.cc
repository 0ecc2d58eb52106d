#include "proto/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <atomic>

#include "core/mutex.h"
#include "core/random_id.h"
#include "core/unix_socket.h"
#include "proto/grpc_edge.h"

namespace sherwood::internal {
namespace {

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

}  // namespace

struct Rpc {
  size_t tag;
  std::atomic<bool>& answered;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
  grpc::ByteBuffer reply;
  grpc::Status status;
};

struct Channel::State {
  const Identity identity;
  std::shared_ptr<grpc::Channel> channel;
  const std::string client;  // Its name on a Unix socket, and otherwise empty.
  grpc::GenericStub stub{channel};
  std::atomic<bool> answered = false;
};

Channel::Channel(std::string address, const Identity& identity)
    : address_(std::move(address)),
      state_(new State{
          identity, Open(address_, identity),
          SocketPathOf(address_) ? std::to_string(RandomId()) : ""}) {}
Channel::~Channel() { Close(state_->channel); }

bool Channel::connected() const {
  return state_->channel->GetState(false) == GRPC_CHANNEL_READY;
}

const Identity& Channel::identity() const { return state_->identity; }

bool Channel::has_answered() const { return state_->answered; }

struct RpcQueue::State {
  grpc::CompletionQueue queue;
  std::vector<Rpc*> in_flight;
};

RpcQueue::RpcQueue() : state_(new State) {}

RpcQueue::~RpcQueue() {
  state_->queue.Shutdown();
  Next(SteadyClock::time_point::max());
}

void RpcQueue::Start(const Channel& channel, const char* method,
                     const Rope& request, SteadyClock::time_point deadline,
                     size_t tag) {
  auto* rpc = new Rpc{tag, channel.state_->answered};
  state_->in_flight.push_back(rpc);
  if (const std::string& token = channel.state_->identity.authorization;
      !token.empty())
    rpc->context.AddMetadata(kTokenHeader, token);
  if (const std::string& client = channel.state_->client; !client.empty())
    rpc->context.AddMetadata(kClientHeader, client);
  rpc->context.set_deadline(ToTimespec(deadline));
  rpc->context.AddMetadata(kSizeHeader, std::to_string(request.size()));
  rpc->reader = channel.state_->stub.PrepareUnaryCall(
      &rpc->context, method, ToByteBuffer(request), &state_->queue);
  rpc->reader->StartCall();
  rpc->reader->Finish(&rpc->reply, &rpc->status, rpc);
}

void RpcQueue::CancelAll() {
  for (Rpc* rpc : state_->in_flight) rpc->context.TryCancel();
}

std::optional<RpcQueue::Ended> RpcQueue::Next(SteadyClock::time_point until) {
  void* tag = nullptr;
  bool ok = false;
  if (state_->queue.AsyncNext(&tag, &ok, ToTimespec(until)) !=
      grpc::CompletionQueue::GOT_EVENT)
    return std::nullopt;
  const std::unique_ptr<Rpc> rpc(static_cast<Rpc*>(tag));
  std::erase(state_->in_flight, rpc.get());
  if (rpc->status.ok()) {
    if (!rpc->answered) rpc->answered = true;
    return Ended{rpc->tag, TakeRope(rpc->reply), false};
  }
  // gRPC gives a server no way to add a trailer when it turns a token away.
  return Ended{
      rpc->tag, FromGrpc(rpc->status),
      rpc->status.error_code() == grpc::UNAUTHENTICATED ||
          rpc->context.GetServerTrailingMetadata().contains(kRefusedTrailer)};
}

absl::StatusOr<Rope> CallOnce(const Channel& channel, const char* method,
                              const Rope& request,
                              SteadyClock::time_point deadline,
                              const std::stop_token& stop) {
  RpcQueue queue;
  queue.Start(channel, method, request, deadline, 0);
  while (true) {
    if (auto ended =
            queue.Next(SteadyClock::now() + std::chrono::milliseconds(20)))
      return std::move(ended->reply);
    if (stop.stop_requested()) queue.CancelAll();
  }
}

}  // namespace sherwood::internal
