#pragma once

#include <functional>
#include <list>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "os/descriptor.h"

namespace sherwood::s3 {

// Relays HTTP to a server on loopback, and lets a test decide the fate of each
// request. A connection carries one request.
class HttpProxy {
 public:
  class Exchange {
   public:
    // As in Is("PUT", "partNumber=2&"). The text may be anywhere in the head.
    bool Is(const std::string& method, const std::string& text = "") const;
    // Passes the request on, and returns the whole reply.
    std::string Forward() const;
    // Sends the start of a reply, and waits until the client hangs up.
    std::string Stall(const std::string& start = "") const;

    std::string head;
    std::string body;

   private:
    friend HttpProxy;
    int client_ = -1;
    uint16_t server_port_ = 0;
    std::stop_token stop_;
  };

  // Returns what is sent back before the connection closes. Rules run side by
  // side.
  using Rule = std::function<std::string(Exchange&)>;

  explicit HttpProxy(const std::string& server_address,
                     Rule rule = &Exchange::Forward);

  const std::string& address() const { return address_; }
  // How many requests have come for which Exchange::Is holds.
  int Count(const std::string& method, const std::string& text = "");

  static std::string Answer(int status, const std::string& body,
                            const std::string& headers = "");
  static std::string Error(int status, const std::string& code,
                           const std::string& more_xml = "");

 private:
  void Accept(const std::stop_token& stop);
  void Serve(const Descriptor& client, const std::stop_token& stop);

  const uint16_t server_port_;
  const Rule rule_;
  std::string address_;
  const Descriptor listener_;
  Mutex mutex_;
  std::vector<Exchange> seen_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

// Each request meets the fault the first time that it is sent.
HttpProxy::Rule OnFirstTry(const HttpProxy::Rule& fault);

}  // namespace sherwood::s3
