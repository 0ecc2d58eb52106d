#include "server/rpc/rpc_server.h"

#include <grpc/grpc.h>
#include <grpcpp/alarm.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/support/async_stream.h>
#include <spdlog/spdlog.h>

#include <deque>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/mutex.h"
#include "base/sleep.h"
#include "base/status.h"
#include "server/rpc/budget.h"
#include "server/rpc/route.h"
#include "server/rpc/rpc_credentials.h"
#include "transport/grpc_edge.h"
#include "transport/grpc_version.h"

namespace sherwood {
namespace {

constexpr auto kShutdownGrace = std::chrono::seconds(3);
constexpr auto kWatchEvery = std::chrono::milliseconds(100);
constexpr int kPingMs = Transfers::kLongest.count() / 2;

// What a client may send of a request before the server has made room for it.
// No budget counts that, so a thousand clients' must be a small part of one.
int WindowFor(const Transfers& transfers) {
  return static_cast<int>(std::clamp<size_t>(transfers.limit_bytes() / 2048,
                                             4 << 10, kUnreadBytesPerCall));
}

// All that gRPC may hold for connections and requests. A connection keeps a
// read buffer as large as its recent requests, even while idle. Near the quota
// gRPC makes those small, and past it frees them and closes idle connections.
// Only if that is not enough does it cancel calls.
//
// A gRPC that stalls at its quota must be kept away from it. It counts several
// times what is resident, so it gets eight times as much, as a last resort. A
// crowded server frees the buffers itself, by asking clients to reconnect.
size_t QuotaFor(const Transfers& transfers) {
  const size_t bytes =
      std::max<size_t>(transfers.limit_bytes() * 5 / 2 + (12 << 20),
                       kMaxMessageBytes + (6 << 20));
  return kGrpcStallsAtQuota ? 8 * bytes : bytes;
}

// Host registers methods as gRPC's generated code does, with a private class.
static_assert(
    std::is_constructible_v<grpc::internal::RpcServiceMethod, const char*,
                            grpc::internal::RpcMethod::RpcType,
                            grpc::internal::MethodHandler*>,
    "see how this version of gRPC generates a service's constructor");

// One service, its completion queue, and the threads that run its handlers.
// They share the queue, so one connection's calls spread over all of them.
//
// gRPC reads a unary request whole before it tells us of the call, so nothing
// would bound what it holds. On the wire a unary call is a stream of one
// message, so we serve it as that: until we have the memory and ask for the
// message, flow control keeps it with its sender. gRPC's quota is no
// substitute: it cancels calls instead of slowing them.
class Host final : public grpc::Service {
 public:
  Host(HostedService hosted, Transfers& transfers, const Access& access,
       RpcMetrics& metrics, LaneServer& lanes, grpc::ServerBuilder& builder)
      : transfers_(transfers),
        access_(access),
        lanes_(lanes),
        hosted_(std::move(hosted)),
        queue_(builder.AddCompletionQueue()) {
    // What generated code does for a raw method, without its templates.
    for (const auto& [path, method] : hosted_.service) {
      AddMethod(new grpc::internal::RpcServiceMethod(
          path.c_str(), grpc::internal::RpcMethod::CLIENT_STREAMING, nullptr));
      MarkMethodRaw(static_cast<int>(routes_.size()));
      routes_.push_back({method, metrics.Of(path)});
    }
    builder.RegisterService(this);
  }

  // This can return only once the server has begun to shut down.
  void AwaitNoCalls() {
    MutexLock lock(mutex_);
    while (calls_ > 0) no_calls_.wait(lock);
  }

  // Call this after the server has shut down, and the calls have ended.
  void Stop() {
    queue_->Shutdown();
    for (std::thread& thread : threads_) thread.join();
  }

  // The service's name, as in "sherwood.v1.Rows".
  std::string name() const {
    const std::string& path = hosted_.service.begin()->first;
    return path.substr(1, path.rfind('/') - 1);
  }

  void Serve() {
    for (unsigned i = 0; i < hosted_.threads; ++i) {
      for (size_t method = 0; method < routes_.size(); ++method)
        Expect(static_cast<int>(method));
      threads_.emplace_back([this] { Poll(); });
    }
  }

 private:
  struct Call {
    enum Stage : uint8_t { kExpected, kReading, kWaiting, kAnswering };

    int method;
    Stage stage = kExpected;
    bool is_transfer = false;  // Its request or its reply is in Transfers.
    SteadyClock::time_point arrived;
    size_t received_bytes = 0;
    size_t most_reply_bytes = 0;
    size_t declared_bytes = kMaxMessageBytes;
    Budget::Grant request_grant;
    Budget::Grant reply_grant;
    grpc::ServerContext context;
    grpc::ByteBuffer buffer;
    Rope request;
    grpc::ServerAsyncReader<grpc::ByteBuffer, grpc::ByteBuffer> stream{
        &context};
  };

  void Expect(int method) {
    {
      const MutexLock lock(mutex_);
      ++calls_;
    }
    auto* call = new Call{method};
    RequestAsyncClientStreaming(method, &call->context, &call->stream,
                                queue_.get(), queue_.get(), call);
  }

  void Poll() {
    void* tag = nullptr;
    bool ok = false;
    while (queue_->Next(&tag, &ok)) {
      auto* call = static_cast<Call*>(tag);
      if (call->stage != Call::kWaiting &&
          std::exchange(call->is_transfer, false))
        transfers_.End(call);
      if (call->stage == Call::kExpected && ok) {
        Expect(call->method);
        Admit(call);
      } else if (call->stage == Call::kReading) {
        Receive(call, ok);
      } else if (call->stage == Call::kWaiting) {
        Handle(call);
      } else {
        delete call;
        const MutexLock lock(mutex_);
        if (--calls_ == 0) no_calls_.notify_all();
      }
    }
  }

  // Returns the first header of that name, or "".
  static std::string_view Header(const Call& call, const char* name) {
    const auto [first, end] = call.context.client_metadata().equal_range(name);
    return first == end
               ? std::string_view()
               : std::string_view(first->second.data(), first->second.size());
  }

  void Admit(Call* call) {
    call->arrived = SteadyClock::now();
    // That the token is at least a reader's has been checked.
    if (const absl::Status refusal = routes_[call->method].Admit(
            access_.RoleOf(Header(*call, kTokenHeader)));
        !refusal.ok())
      return Finish(call, refusal);
    const std::string_view size = Header(*call, kSizeHeader);
    if (size_t bytes = 0; absl::SimpleAtoi({size.data(), size.size()}, &bytes))
      call->declared_bytes = bytes;
    // Newer versions of gRPC would first read it all, past their quota.
    if (call->declared_bytes > kMaxMessageBytes)
      return Finish(
          call, absl::ResourceExhaustedError(absl::StrCat(
                    "the request is larger than max: ", call->declared_bytes,
                    " bytes, of ", kMaxMessageBytes)));
    call->stage = Call::kReading;
    // A request that fits the window is here already, and need not wait.
    if (std::cmp_less_equal(call->declared_bytes, WindowFor(transfers_)))
      return call->stream.Read(&call->buffer, call);
    const auto read = [call](Budget::Grant grant) {
      call->request_grant = std::move(grant);
      call->stream.Read(&call->buffer, call);
    };
    if (auto grant =
            Begin(call, Transfers::kRequest, call->declared_bytes, read))
      read(std::move(grant));
  }

  Budget::Grant Begin(Call* call, Transfers::Direction direction, size_t bytes,
                      const Transfers::Then& then) {
    // Cancelling is for clients that still answer pings, and may have set no
    // deadline.
    const auto cancel = [call] {
      spdlog::warn("cancelled a call of {}, which stopped sending or reading",
                   call->context.peer());
      call->context.TryCancel();
    };
    call->is_transfer = true;
    return transfers_.Begin(call, {direction, bytes, ClientOf(*call), cancel},
                            then);
  }

  // Clients of a Unix socket all have one address.
  static std::string ClientOf(const Call& call) {
    std::string peer = call.context.peer();
    return peer.starts_with("unix:") ? std::string(Header(call, kClientHeader))
                                     : peer;
  }

  void Receive(Call* call, bool was_read) {
    call->request = TakeRope(call->buffer);
    call->received_bytes = call->request.size();
    if (!was_read)
      return Finish(call, Invalid("the request is missing, cancelled, or over ",
                                  kMaxMessageBytes, " bytes"));
    if (call->received_bytes > call->declared_bytes)
      return Finish(call, Invalid("the request is larger than its ",
                                  kSizeHeader, " header says"));
    const size_t bytes = routes_[call->method].MostReplyBytes(call->request);
    call->most_reply_bytes = bytes;
    if (bytes < kLeastSharedBytes) return Handle(call);
    call->stage = Call::kWaiting;
    Budget::Grant now = Begin(
        call, Transfers::kReply, bytes, [this, call](Budget::Grant grant) {
          call->reply_grant = std::move(grant);
          // This queues the call, whether it rings or is cancelled first. The
          // call cannot own the alarm, since it may end before Set returns.
          grpc::Alarm().Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC),
                            call);
        });
    if (now == nullptr) return;
    call->reply_grant = std::move(now);
    Handle(call);
  }

  // The call may have gone by the time that its handler returns.
  void Handle(Call* call) {
    const Budget::Grant grant = std::move(call->request_grant);
    const Rope request = std::move(call->request);
    routes_[call->method].method.handler(
        request, [this, call](const absl::StatusOr<Rope>& reply) {
          Finish(call, reply);
        });
  }

  void Finish(Call* call, const absl::StatusOr<Rope>& reply) {
    call->stage = Call::kAnswering;
    routes_[call->method].Count(call->arrived, call->received_bytes, reply);
    if (reply.ok()) {
      OfferLane(*call, reply->size());
      if (ShouldReconnect(*call))
        call->context.AddTrailingMetadata(kReconnectTrailer, "1");
      return call->stream.Finish(ToByteBuffer(*reply), grpc::Status::OK, call);
    }
    spdlog::debug("refused a call from {}: {}", call->context.peer(),
                  reply.status().ToString());
    if (IsRefusal(reply.status()))
      call->context.AddTrailingMetadata(kRefusedTrailer, "1");
    call->stream.FinishWithError(ToGrpc(reply.status()), call);
  }

  // See QuotaFor.
  bool ShouldReconnect(const Call& call) const {
    constexpr size_t kLargestSmallRequest = 32 << 10;
    return kGrpcStallsAtQuota && transfers_.is_crowded() &&
           call.received_bytes > kLargestSmallRequest;
  }

  void OfferLane(Call& call, size_t reply_bytes) {
    const std::string_view place = Header(call, kLaneHeader);
    if (place.empty()) return;
    const std::string offer = lanes_.Offer(
        place, Header(call, kTokenHeader),
        std::max({call.received_bytes, call.most_reply_bytes, reply_bytes}));
    if (!offer.empty()) call.context.AddTrailingMetadata(kLaneTrailer, offer);
  }

  Transfers& transfers_;
  const Access& access_;
  LaneServer& lanes_;
  const HostedService hosted_;
  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::vector<Route> routes_;
  std::vector<std::thread> threads_;
  Mutex mutex_;
  std::condition_variable no_calls_;
  size_t calls_ ABSL_GUARDED_BY(mutex_) = 0;  // Expected or in progress.
};

class GrpcServer final : public RpcServer {
 public:
  GrpcServer(std::span<const std::string> addresses, Transfers& transfers,
             const Access& access, RpcMetrics& metrics, LaneServer& lanes,
             std::vector<HostedService> services)
      : transfers_(transfers) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    for (const std::string& address : addresses) {
      credentials_.push_back(CredentialsFor(access, metrics));
      builder.AddListeningPort(address, credentials_.back(),
                               credentials_.size() == 1 ? &port_ : nullptr);
    }
    for (const auto& [name, value] : kTransportArguments)
      builder.AddChannelArgument(name, value);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // Probing for the bandwidth would widen the window without bound.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                               WindowFor(transfers_));
    // A few bytes that wait unread keep their whole buffer.
    builder.AddChannelArgument(GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE,
                               WindowFor(transfers_));
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS,
                               kMaxCallsPerConnection);
    // Pings find clients that have vanished, and free what their calls hold.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingMs);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    // A compressed message could expand past the size limit.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.SetResourceQuota(grpc::ResourceQuota()
                                 .Resize(QuotaFor(transfers_))
                                 .SetMaxThreads(16));  // For reflection.
    for (HostedService& hosted : services)
      hosts_.emplace_back(std::move(hosted), transfers_, access, metrics, lanes,
                          builder);
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return;
    for (Host& host : hosts_) {
      host.Serve();
      server_->GetHealthCheckService()->SetServingStatus(host.name(), true);
    }
    watchdog_ = std::jthread([this](const std::stop_token& stop) {
      while (Sleep(stop, kWatchEvery)) transfers_.Watch(SteadyClock::now());
    });
  }

  ~GrpcServer() override {
    if (server_ == nullptr) return;
    watchdog_ = {};
    server_->GetHealthCheckService()->Shutdown();
    // Shutdown also waits for each client to answer a ping, and an idle one
    // has no thread that would.
    std::thread hang_up([this] {
      for (Host& host : hosts_) host.AwaitNoCalls();
      grpc_server_cancel_all_calls(server_->c_server());
    });
    server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
    hang_up.join();
    for (Host& host : hosts_) host.Stop();
  }

  bool started() const { return server_ != nullptr; }
  uint16_t port() const override { return static_cast<uint16_t>(port_); }

 private:
  int port_ = 0;
  Transfers& transfers_;
  // One for each address, since each follows the certificate for itself.
  std::vector<std::shared_ptr<grpc::ServerCredentials>> credentials_;
  std::deque<Host> hosts_;
  std::unique_ptr<grpc::Server> server_;
  std::jthread watchdog_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(
    std::span<const std::string> addresses, Transfers& transfers,
    const Access& access, RpcMetrics& metrics, LaneServer& lanes,
    std::vector<HostedService> services) {
  KeepGrpcRunning();
  auto server = std::make_unique<GrpcServer>(
      addresses, transfers, access, metrics, lanes, std::move(services));
  if (!server->started())
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", absl::StrJoin(addresses, " and ")));
  return server;
}

}  // namespace sherwood
