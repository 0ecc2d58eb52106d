// One try at an HTTP request, through libcurl. No redirect is followed, and no
// proxy is used.

#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "s3/signature.h"

namespace sherwood::s3 {

struct HttpRequest {
  std::string method;
  std::string url;
  Fields headers;
  Bytes body;
  // If not empty, the body of a successful reply goes here, and must fit.
  std::span<std::byte> into;
  SteadyClock::duration stall_limit;
  SteadyClock::time_point deadline;
};

struct HttpReply {
  enum Fault : uint8_t {
    kNone,
    kDropped,
    kStalled,
    kAbsent,    // Nothing listens there, or the name is unknown.
    kUnusable,  // Another try would end the same way.
  };

  // Returns "" if there is no such header.
  std::string header(const std::string& name) const;

  Fault fault = kNone;
  std::string fault_text;
  int status = 0;
  Fields headers;
  std::string body;
  size_t received = 0;  // The bytes written to `into`.
};

// Keeps connections open between requests. Thread-safe.
class Http {
 public:
  explicit Http(std::string ca_bundle);
  ~Http();

  HttpReply Send(const HttpRequest& request, const std::stop_token& stop);

 private:
  class Connection;

  const std::string ca_bundle_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood::s3
