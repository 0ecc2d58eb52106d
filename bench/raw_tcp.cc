// The limit for any server: the same bytes, with no framing and no table.

#include <unistd.h>

#include <thread>

#include "bench/benchmarks.h"
#include "bench/loopback.h"
#include "bench/peers.h"

namespace sherwood::bench {
namespace {

struct RawHeader {
  size_t request_bytes;
  size_t reply_bytes;
};

bool SendAll(int fd, const void* data, size_t size, int flags = 0) {
  return std::cmp_equal(send(fd, data, size, flags | MSG_NOSIGNAL), size);
}

bool ReceiveAll(int fd, void* data, size_t size) {
  return std::cmp_equal(recv(fd, data, size, MSG_WAITALL), size);
}

void AnswerRawCalls(int fd) {
  std::vector<std::byte> request;
  std::vector<float> reply;
  for (RawHeader header = {}; ReceiveAll(fd, &header, sizeof(header));) {
    request.resize(std::max(request.size(), header.request_bytes));
    reply.resize(std::max(reply.size(), header.reply_bytes / sizeof(float)), 1);
    if (!ReceiveAll(fd, request.data(), header.request_bytes) ||
        !SendAll(fd, reply.data(), header.reply_bytes))
      break;
  }
  close(fd);
}

class RawClient final : public Store {
 public:
  explicit RawClient(const std::string& address)
      : fd_(ConnectOnLoopback(address)) {}
  ~RawClient() override { close(fd_); }

  void Push(std::span<const Key> keys,
            std::span<const float> gradients) override {
    float acknowledgement = 0;
    Call(keys, gradients, {&acknowledgement, 1});
  }
  void Pull(std::span<const Key> keys, std::span<float> rows) override {
    Call(keys, {}, rows);
  }

 private:
  void Call(std::span<const Key> keys, std::span<const float> values,
            std::span<float> reply) const {
    const RawHeader header = {keys.size_bytes() + values.size_bytes(),
                              reply.size_bytes()};
    if (!SendAll(fd_, &header, sizeof(header), MSG_MORE) ||
        !SendAll(fd_, values.data(), values.size_bytes(), MSG_MORE) ||
        !SendAll(fd_, keys.data(), keys.size_bytes()) ||
        !ReceiveAll(fd_, reply.data(), reply.size_bytes()))
      Fail("the raw TCP server has gone");
  }

  const int fd_;
};

}  // namespace

void ServeRawTcp() {
  const auto [listener, port] = BindOnLoopback();
  if (listen(listener, SOMAXCONN) != 0) Fail("cannot listen");
  std::cout << "listening on 127.0.0.1:" << port << "\n" << std::flush;
  for (int fd = 0; (fd = accept(listener, nullptr, nullptr)) >= 0;)
    std::thread(AnswerRawCalls, fd).detach();
}

std::unique_ptr<Store> ConnectToRawTcp(const std::string& address) {
  return std::make_unique<RawClient>(address);
}

}  // namespace sherwood::bench
