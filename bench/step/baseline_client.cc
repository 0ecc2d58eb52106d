#include <grpcpp/generic/generic_stub.h>

#include <array>
#include <bit>

#include "bench/step/baseline_wire.h"

namespace sherwood::bench {
namespace {

template <uint32_t kDim>
class BaselineClient final : public Store {
 public:
  BaselineClient(const std::shared_ptr<grpc::Channel>& channel, size_t tables)
      : stub_(channel), counts_(tables) {}

  void Pull(std::span<const Key> keys, std::span<float> rows) override {
    RemoveDuplicates(keys);
    const grpc::Slice request = Borrow(request_.data(), request_words_);
    SliceReader reply(Call(kBaselinePull, {&request, 1}));
    for (size_t i = 0; const size_t count : counts_) {
      reply.Read(rows_.data(), count * sizeof(Row));
      for (const size_t end = i + batch_; i < end; ++i)
        std::memcpy(&rows[i * kDim], &rows_[places_[i]], sizeof(Row));
    }
  }

  void Push(std::span<const Key> keys,
            std::span<const float> gradients) override {
    if (keys.data() != pulled_.data() || keys.size() != pulled_.size())
      Fail("the baseline pushes only the keys that it has just pulled");
    Row* sums = rows_.data();
    for (size_t i = 0; const size_t count : counts_) {
      std::memset(sums, 0, count * sizeof(Row));
      for (const size_t end = i + batch_; i < end; ++i)
        Add(&gradients[i * kDim], sums[places_[i]].data());
      sums += count;
    }
    const grpc::Slice request[] = {Borrow(request_.data(), request_words_),
                                   Borrow(rows_.data(), sums - rows_.data())};
    Call(kBaselinePush, request);
  }

 private:
  using Row = std::array<float, kDim>;

  static void Add(const float* __restrict from, float* __restrict to) {
    for (size_t j = 0; j < kDim; ++j) to[j] += from[j];
  }

  template <typename T>
  static grpc::Slice Borrow(const T* data, size_t count) {
    return {data, count * sizeof(T), grpc::Slice::STATIC_SLICE};
  }

  // Writes the request's keys. The set is small enough to stay in the cache,
  // and sparse enough that few probes collide.
  void RemoveDuplicates(std::span<const Key> keys) {
    constexpr uint32_t kEmpty = ~uint32_t{0};
    pulled_ = keys;
    batch_ = keys.size() / counts_.size();
    places_.resize(keys.size());
    rows_.resize(keys.size());
    request_.resize(counts_.size() + keys.size());
    set_.resize(std::bit_ceil(4 * batch_));
    const size_t mask = set_.size() - 1;
    request_words_ = 0;
    for (size_t i = 0; size_t& count : counts_) {
      std::ranges::fill(set_, kEmpty);
      Key* const distinct = &request_[request_words_ + 1];
      uint32_t found = 0;
      for (const size_t end = i + batch_; i < end; ++i) {
        const Key key = keys[i];
        size_t at = (key * 0x9e3779b97f4a7c15 >> 32) & mask;
        while (set_[at] != kEmpty && distinct[set_[at]] != key)
          at = (at + 1) & mask;
        if (set_[at] == kEmpty) {
          distinct[found] = key;
          set_[at] = found++;
        }
        places_[i] = set_[at];
      }
      request_[request_words_] = count = found;
      request_words_ += 1 + found;
    }
  }

  // The calling thread polls, so no reply is handed between threads.
  grpc::ByteBuffer Call(const char* method,
                        std::span<const grpc::Slice> request) {
    grpc::ClientContext context;
    grpc::ByteBuffer reply;
    grpc::Status status;
    const auto call = stub_.PrepareUnaryCall(
        &context, method, {request.data(), request.size()}, &queue_);
    call->StartCall();
    call->Finish(&reply, &status, this);
    void* tag = nullptr;
    bool ok = false;
    if (!queue_.Next(&tag, &ok) || !status.ok())
      Fail("a call to the baseline failed: " + status.error_message());
    return reply;
  }

  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;

  // A push reuses all of these from its pull.
  std::span<const Key> pulled_;
  size_t batch_ = 0;
  std::vector<size_t> counts_;    // Distinct keys in each table.
  std::vector<uint32_t> places_;  // Each key's index among those.
  std::vector<uint64_t> request_;
  size_t request_words_ = 0;

  std::vector<uint32_t> set_;
  std::vector<Row> rows_;
};

}  // namespace

std::unique_ptr<Store> ConnectToBaseline(const std::string& address,
                                         const StepModel& model) {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : kBaselineChannelArguments)
    arguments.SetInt(name, value);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const auto channel = grpc::CreateCustomChannel(
      "ipv4:" + address, grpc::InsecureChannelCredentials(), arguments);
  if (!channel->WaitForConnected(std::chrono::system_clock::now() +
                                 std::chrono::minutes(1)))
    Fail("cannot connect to the baseline");
  return WithBaselineDim(
      model.dim, [&]<uint32_t kDim>() -> std::unique_ptr<Store> {
        return std::make_unique<BaselineClient<kDim>>(channel, model.tables);
      });
}

}  // namespace sherwood::bench
