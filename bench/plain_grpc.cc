#include <grpcpp/grpcpp.h>

#include <mutex>

#include "absl/synchronization/mutex.h"
#include "bench/benchmarks.h"
#include "bench/peers.h"
#include "bench/pointer_table.h"
#include "plain.grpc.pb.h"

namespace sherwood::bench {
namespace {

template <typename T>
std::span<const T> SpanOf(const google::protobuf::RepeatedField<T>& field) {
  return {field.data(), static_cast<size_t>(field.size())};
}

class PlainService final : public plain::Table::Service {
  grpc::Status Pull(grpc::ServerContext*, const plain::Batch* request,
                    plain::Batch* reply) override {
    reply->mutable_values()->Resize(
        static_cast<int>(request->keys_size() * kNetworkDim), 0);
    const std::lock_guard lock(mutex_);
    table_.Pull(SpanOf(request->keys()),
                {reply->mutable_values()->mutable_data(),
                 SpanOf(reply->values()).size()});
    return grpc::Status::OK;
  }

  grpc::Status Push(grpc::ServerContext*, const plain::Batch* request,
                    plain::Batch*) override {
    const std::lock_guard lock(mutex_);
    table_.Push(SpanOf(request->keys()), SpanOf(request->values()));
    return grpc::Status::OK;
  }

  std::mutex mutex_;
  PointerTable table_{kNetworkDim};
};

class PlainClient final : public Store {
 public:
  explicit PlainClient(const std::shared_ptr<grpc::Channel>& channel)
      : stub_(channel) {}

  void Push(std::span<const Key> keys,
            std::span<const float> gradients) override {
    Call(&plain::Table::Stub::Push, keys, gradients);
  }

  void Pull(std::span<const Key> keys, std::span<float> rows) override {
    const plain::Batch reply = Call(&plain::Table::Stub::Pull, keys, {});
    std::ranges::copy(reply.values(), rows.begin());
  }

 private:
  template <typename Method>
  plain::Batch Call(Method method, std::span<const Key> keys,
                    std::span<const float> values) {
    plain::Batch request, reply;
    request.mutable_keys()->Add(keys.data(), keys.data() + keys.size());
    request.mutable_values()->Add(values.data(), values.data() + values.size());
    grpc::ClientContext context;
    if (const grpc::Status status = (stub_.*method)(&context, request, &reply);
        !status.ok())
      Fail(status.error_message());
    return reply;
  }

  plain::Table::Stub stub_;
};

}  // namespace

void ServePlainGrpc() {
  // As in sherwood-server.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  PlainService service;
  int port = 0;
  grpc::ServerBuilder builder;
  builder
      .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
      .RegisterService(&service);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  std::cout << "listening on 127.0.0.1:" << port << "\n" << std::flush;
  server->Wait();
}

std::unique_ptr<Store> ConnectToPlainGrpc(const std::string& address,
                                          bool retries) {
  grpc::ChannelArguments arguments;
  if (!retries) arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  return std::make_unique<PlainClient>(grpc::CreateCustomChannel(
      address, grpc::InsecureChannelCredentials(), arguments));
}

}  // namespace sherwood::bench
