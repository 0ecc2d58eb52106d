#include "bench/redis.h"

#include <hiredis/hiredis.h>
#include <unistd.h>

#include <cstring>

#include "bench/loopback.h"

namespace sherwood::bench {
namespace {

// Several commands for each batch, so that both sides work at once.
constexpr size_t kKeysPerCommand = 1024;
constexpr size_t kRowBytes = kNetworkDim * sizeof(float);

class RedisClient final : public Store {
 public:
  explicit RedisClient(uint16_t port)
      : context_(redisConnect("127.0.0.1", port), redisFree) {
    if (context_ == nullptr || context_->err != 0)
      Fail("cannot connect to Redis");
    context_->reader->maxbuf = 0;  // Keep the read buffer between replies.
  }

  void Push(std::span<const Key> keys,
            std::span<const float> gradients) override {
    Send("MSET", keys, gradients.data());
    for (size_t first = 0; first < keys.size(); first += kKeysPerCommand)
      Receive();
  }

  void Pull(std::span<const Key> keys, std::span<float> rows) override {
    Send("MGET", keys, nullptr);
    for (size_t first = 0; first < keys.size(); first += kKeysPerCommand) {
      const Reply reply = Receive();
      for (size_t i = 0; i < reply->elements; ++i) {
        if (reply->element[i]->len != kRowBytes) Fail("Redis has lost a row");
        std::memcpy(&rows[(first + i) * kNetworkDim], reply->element[i]->str,
                    kRowBytes);
      }
    }
  }

  void Save() {
    redisAppendCommand(context_.get(), "SAVE");
    Receive();
  }

 private:
  using Reply = std::unique_ptr<redisReply, decltype(&freeReplyObject)>;

  // Formats the commands here, which is faster than hiredis's printf.
  void Send(const char* verb, std::span<const Key> keys, const float* values) {
    buffer_.clear();
    for (size_t i = 0; i < keys.size(); ++i) {
      if (i % kKeysPerCommand == 0) {
        const size_t count =
            std::min(kKeysPerCommand, keys.size() - i) * (values ? 2 : 1);
        buffer_.append("*")
            .append(std::to_string(count + 1))
            .append("\r\n$4\r\n")
            .append(verb)
            .append("\r\n");
      }
      buffer_.append("$8\r\n")
          .append(reinterpret_cast<const char*>(&keys[i]), sizeof(Key))
          .append("\r\n");
      static_assert(kRowBytes == 64);
      if (values)
        buffer_.append("$64\r\n")
            .append(reinterpret_cast<const char*>(values + i * kNetworkDim),
                    kRowBytes)
            .append("\r\n");
    }
    redisAppendFormattedCommand(context_.get(), buffer_.data(), buffer_.size());
  }

  Reply Receive() {
    void* raw = nullptr;
    if (redisGetReply(context_.get(), &raw) != REDIS_OK) Fail(context_->errstr);
    Reply reply(static_cast<redisReply*>(raw), freeReplyObject);
    if (reply->type == REDIS_REPLY_ERROR) Fail(reply->str);
    return reply;
  }

  const std::unique_ptr<redisContext, decltype(&redisFree)> context_;
  std::string buffer_;
};

}  // namespace

RedisServer StartRedis(const std::vector<std::string>& flags) {
  const auto [holder, port] = BindOnLoopback();
  close(holder);
  std::vector<std::string> command = {"redis-server",
                                      "--bind",
                                      "127.0.0.1",
                                      "--port",
                                      std::to_string(port),
                                      "--save",
                                      "",
                                      "--appendonly",
                                      "no",
                                      "--disable-thp",
                                      "no",
                                      "--rdbcompression",
                                      "no"};
  command.insert(command.end(), flags.begin(), flags.end());
  return {port,
          Must(ServerProcess::Start(command, "Ready to accept connections"))};
}

void SaveRedis(uint16_t port) { RedisClient(port).Save(); }

std::unique_ptr<Store> ConnectToRedis(uint16_t port) {
  return std::make_unique<RedisClient>(port);
}

}  // namespace sherwood::bench
