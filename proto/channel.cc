#include "proto/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <atomic>

#include "core/mutex.h"
#include "core/random_id.h"
#include "core/unix_socket.h"
#include "proto/grpc_edge.h"
#include "proto/name_watch.h"

namespace sherwood::internal {
namespace {

// For a channel to a name, while its calls fail or wait.
constexpr std::chrono::milliseconds kCheckNameEvery{250};
constexpr std::chrono::seconds kReconnectAfter{1};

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

// One of gRPC's channels, and what its name meant when it was opened.
struct Connection {
  Connection(const std::string& address, const Identity& identity)
      : channel(Open(address, identity)), name(address) {}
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
  const SteadyClock::time_point opened = SteadyClock::now();
};

}  // namespace

struct Channel::State {
  std::shared_ptr<Connection> Current() ABSL_LOCKS_EXCLUDED(mutex) {
    const MutexLock lock(mutex);
    return connection;
  }

  // For a call that has failed or is slow. Returns whether later calls will
  // have another connection than it had.
  bool Review(const std::shared_ptr<Connection>& used)
      ABSL_LOCKS_EXCLUDED(mutex) {
    const MutexLock lock(mutex);
    if (connection == used && used->IsOutdated())
      connection = std::make_shared<Connection>(address, identity);
    return connection != used;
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
  return state_->Current()->channel->GetState(false) == GRPC_CHANNEL_READY;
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
    const std::shared_ptr<Connection> connection = channel.Current();
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
    grpc::ByteBuffer reply;
    grpc::Status status;
  };

  // Cancels the RPCs that wait at an address which their server has left.
  void CheckNames() {
    next_check = SteadyClock::time_point::max();
    for (Rpc* rpc : in_flight) {
      if (rpc->channel.Review(rpc->connection)) rpc->context.TryCancel();
      Watch(*rpc);
    }
  }

  void Watch(const Rpc& rpc) {
    if (rpc.connection->name.has_name())
      next_check = std::min(next_check, SteadyClock::now() + kCheckNameEvery);
  }

  grpc::CompletionQueue queue;
  std::vector<Rpc*> in_flight;
  SteadyClock::time_point next_check = SteadyClock::time_point::max();
};

RpcQueue::RpcQueue() : state_(new State) {}

RpcQueue::~RpcQueue() {
  state_->queue.Shutdown();
  Next(SteadyClock::time_point::max());
}

void RpcQueue::Start(const Channel& channel, const char* method,
                     const Rope& request, SteadyClock::time_point deadline,
                     size_t tag) {
  auto* rpc = new State::Rpc{tag, *channel.state_};
  state_->in_flight.push_back(rpc);
  state_->Watch(*rpc);
  if (const std::string& token = channel.state_->identity.authorization;
      !token.empty())
    rpc->context.AddMetadata(kTokenHeader, token);
  if (const std::string& client = channel.state_->client; !client.empty())
    rpc->context.AddMetadata(kClientHeader, client);
  rpc->context.set_deadline(ToTimespec(deadline));
  rpc->context.AddMetadata(kSizeHeader, std::to_string(request.size()));
  rpc->reader = rpc->connection->stub.PrepareUnaryCall(
      &rpc->context, method, ToByteBuffer(request), &state_->queue);
  rpc->reader->StartCall();
  rpc->reader->Finish(&rpc->reply, &rpc->status, rpc);
}

void RpcQueue::CancelAll() {
  for (State::Rpc* rpc : state_->in_flight) rpc->context.TryCancel();
}

std::optional<RpcQueue::Ended> RpcQueue::Next(SteadyClock::time_point until) {
  void* tag = nullptr;
  bool ok = false;
  while (true) {
    if (SteadyClock::now() >= state_->next_check) state_->CheckNames();
    const auto wake = std::min(until, state_->next_check);
    const auto event = state_->queue.AsyncNext(&tag, &ok, ToTimespec(wake));
    if (event == grpc::CompletionQueue::GOT_EVENT) break;
    if (event == grpc::CompletionQueue::SHUTDOWN || wake == until)
      return std::nullopt;
  }
  const std::unique_ptr<State::Rpc> rpc(static_cast<State::Rpc*>(tag));
  std::erase(state_->in_flight, rpc.get());
  if (rpc->status.ok()) {
    if (!rpc->channel.answered) rpc->channel.answered = true;
    return Ended{rpc->tag, TakeRope(rpc->reply), false};
  }
  rpc->channel.Review(rpc->connection);
  // gRPC gives a server no way to add a trailer when it turns a token away.
  return Ended{
      rpc->tag, FromGrpc(rpc->status),
      rpc->status.error_code() == grpc::UNAUTHENTICATED ||
          rpc->context.GetServerTrailingMetadata().contains(kRefusedTrailer)};
}

}  // namespace sherwood::internal
