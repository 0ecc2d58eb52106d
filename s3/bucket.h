// Requests to one bucket: signed, and sent again while that may help.

#pragma once

#include <atomic>
#include <optional>
#include <pugixml.hpp>

#include "s3/credentials.h"
#include "s3/endpoint.h"
#include "s3/http.h"

namespace sherwood::s3 {

struct Request {
  std::string verb;  // Used in errors, as in "cannot write s3://...".
  std::string method;
  std::string key;  // Empty for the bucket itself.
  Fields query;
  Fields headers;
  Bytes body;
  std::span<std::byte> into;  // Where an object's bytes go.
  std::string result;         // The XML element that the reply must be, if any.
  bool takes_long = false;    // The store may be silent while it works.
  std::optional<Timeouts::Time> time_limit;  // It covers all tries.
};

struct Reply : HttpReply {
  pugi::xml_node result() const { return xml.document_element(); }

  pugi::xml_document xml;
};

// Sends requests to one bucket. A failure is NOT_FOUND if there is no such
// object or upload, ABORTED if a condition was not met, CANCELLED after a stop,
// OUT_OF_RANGE for a range that is not there, and else FAILED_PRECONDITION.
// Thread-safe.
class Bucket {
 public:
  Bucket(std::string name, Endpoint endpoint, const Timeouts& timeouts);

  absl::StatusOr<Reply> Send(const Request& request,
                             const std::stop_token& stop = {});
  // Stops every request, now and from now on.
  void Interrupt() { interrupt_.request_stop(); }
  // Returns FAILED_PRECONDITION, for a request whose reply is unusable.
  absl::Status Failure(const Request& request, absl::string_view cause) const;

  const Timeouts& timeouts() const { return timeouts_; }

 private:
  absl::StatusOr<Reply> Retry(const Request& request,
                              const std::stop_token& stop);
  HttpRequest Signed(const Request& request, const Fields& digests,
                     const Credentials& credentials) const;
  std::string Describe(const Reply& reply,
                       const Credentials& credentials) const;
  std::string Context(const Request& request) const;

  const std::string name_;
  const Endpoint endpoint_;
  const Timeouts timeouts_;
  CredentialCache credentials_;
  Http http_;
  std::atomic<bool> has_answered_ = false;
  std::stop_source interrupt_;
};

}  // namespace sherwood::s3
