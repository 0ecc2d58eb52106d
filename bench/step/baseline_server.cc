#include <grpcpp/generic/async_generic_service.h>
#include <malloc.h>

#include "absl/synchronization/mutex.h"
#include "bench/step/baseline_table.h"

namespace sherwood::bench {
namespace {

// One thread polls and answers, so the tables need no lock.
class BaselineServer {
 public:
  explicit BaselineServer(const StepModel& model)
      : row_bytes_(model.dim * sizeof(float)), keys_(model.tables) {
    while (tables_.size() < model.tables)
      tables_.push_back(BaselineTable::Make(model));
  }

  [[noreturn]] void Serve() {
    constexpr int kCallsAwaited = 8;
    int port = 0;
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(),
                             &port);
    builder.RegisterAsyncGenericService(&service_);
    for (const auto& [name, value] : kBaselineChannelArguments)
      builder.AddChannelArgument(name, value);
    queue_ = builder.AddCompletionQueue();
    const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
    if (server == nullptr) Fail("the baseline cannot listen");
    for (int i = 0; i < kCallsAwaited; ++i) Await();
    std::cout << "listening on 127.0.0.1:" << port << "\n" << std::flush;

    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);)
      Advance(static_cast<Call*>(tag), ok);
    Fail("the baseline's queue has shut down");
  }

 private:
  // A call is its own tag, and is deleted after its last event.
  struct Call {
    enum : uint8_t { kAwaited, kReading, kReplying } stage = kAwaited;
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
    grpc::ByteBuffer request;
  };

  void Await() {
    auto* call = new Call;
    service_.RequestCall(&call->context, &call->stream, queue_.get(),
                         queue_.get(), call);
  }

  void Advance(Call* call, bool ok) {
    if (!ok || call->stage == Call::kReplying) {
      delete call;
    } else if (call->stage == Call::kAwaited) {
      Await();
      call->stage = Call::kReading;
      call->stream.Read(&call->request, call);
    } else {
      call->stage = Call::kReplying;
      call->stream.WriteAndFinish(Answer(*call), {}, grpc::Status::OK, call);
    }
  }

  grpc::ByteBuffer Answer(const Call& call) {
    SliceReader request(call.request);
    for (std::vector<Key>& keys : keys_) {
      uint64_t count = 0;
      request.Read(&count, sizeof(count));
      if (count > call.request.Length() / sizeof(Key))
        Fail("the baseline got a short message");
      keys.resize(count);
      request.Read(keys.data(), count * sizeof(Key));
    }
    const bool pulls = call.context.method() == kBaselinePull;
    std::vector<grpc::Slice> reply(pulls ? tables_.size() : 1);
    for (size_t i = 0; i < tables_.size(); ++i) {
      if (pulls) {
        grpc_slice rows = grpc_slice_malloc(keys_[i].size() * row_bytes_);
        tables_[i]->Pull(keys_[i], GRPC_SLICE_START_PTR(rows));
        reply[i] = grpc::Slice(rows, grpc::Slice::STEAL_REF);
      } else {
        tables_[i]->Push(keys_[i], request);
      }
    }
    return {reply.data(), reply.size()};
  }

  const size_t row_bytes_;
  std::vector<std::unique_ptr<BaselineTable>> tables_;
  std::vector<std::vector<Key>> keys_;  // Each table's, in the present call.
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
};

}  // namespace

void ServeBaseline(const StepModel& model) {
  // Debian's Abseil would otherwise search for deadlocks at each of gRPC's
  // locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // Messages reuse their pages, while an outgrown map goes back to the system.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  BaselineServer(model).Serve();
}

}  // namespace sherwood::bench
