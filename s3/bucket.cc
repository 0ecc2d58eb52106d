#include "s3/bucket.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/printable.h"
#include "base/random_id.h"
#include "base/sleep.h"
#include "base/status.h"

namespace sherwood::s3 {
namespace {

using namespace std::chrono_literals;

constexpr SteadyClock::duration kFirstBackoff = 50ms;
constexpr SteadyClock::duration kLongestBackoff = 2s;
constexpr size_t kMaxMessageBytes = 400;

enum class Outcome : uint8_t {
  kDone,
  kTrouble,  // Another try may well succeed.
  kAbsence,  // Nothing answers as S3 does.
  kRefused,  // Other credentials may succeed.
  kFinal
};

std::string ErrorField(const Reply& reply, const char* name) {
  return reply.xml.child("Error").child_value(name);
}

bool HasCode(const Reply& reply, std::initializer_list<const char*> codes) {
  return std::ranges::count(codes, ErrorField(reply, "Code")) > 0;
}

// A store may refuse a body, and hang up before all of it is sent.
bool IsAnswered(const Reply& reply) {
  return reply.fault == HttpReply::kNone || !ErrorField(reply, "Code").empty();
}

// The status alone does not settle it, since an error may come under 200.
Outcome OutcomeOf(const Request& request, const Reply& reply) {
  if (!IsAnswered(reply)) {
    if (reply.fault == HttpReply::kUnusable) return Outcome::kFinal;
    return reply.fault == HttpReply::kAbsent ? Outcome::kAbsence
                                             : Outcome::kTrouble;
  }
  if (HasCode(reply, {"BadDigest", "ConditionalRequestConflict",
                      "IncompleteBody", "InternalError", "OperationAborted",
                      "RequestTimeout", "ServiceUnavailable", "SlowDown",
                      "XAmzContentSHA256Mismatch"}) ||
      reply.status == 408 || reply.status == 429 ||
      (reply.status >= 500 && reply.status != 501))
    return Outcome::kTrouble;
  if (HasCode(reply,
              {"ExpiredToken", "InvalidToken", "TokenRefreshRequired"}) ||
      reply.status == 401 || reply.status == 403)
    return Outcome::kRefused;
  if (reply.status / 100 != 2 || reply.xml.child("Error"))
    return Outcome::kFinal;
  return request.result.empty() || request.result == reply.result().name()
             ? Outcome::kDone
             : Outcome::kAbsence;
}

absl::StatusCode CodeOf(const Reply& reply) {
  if (HasCode(reply, {"NoSuchKey", "NoSuchUpload"}))
    return absl::StatusCode::kNotFound;
  if (reply.status == 412) return absl::StatusCode::kAborted;
  if (reply.status == 416) return absl::StatusCode::kOutOfRange;
  return absl::StatusCode::kFailedPrecondition;
}

// Even a transfer that never stalls must end: at 16 KiB/s, or faster.
SteadyClock::duration TransferLimit(const Request& request) {
  return 2min + 1s * ((request.body.size() + request.into.size()) >> 14);
}

// Returns between half and all of the time, so that servers do not come back in
// step.
SteadyClock::duration Jittered(SteadyClock::duration time) {
  return time * static_cast<int>(50 + RandomId() % 51) / 100;
}

}  // namespace

Bucket::Bucket(std::string name, Endpoint endpoint, const Timeouts& timeouts)
    : name_(std::move(name)),
      endpoint_(std::move(endpoint)),
      timeouts_(timeouts),
      credentials_(timeouts.credential_process),
      http_(endpoint_.ca_bundle) {}

absl::StatusOr<Reply> Bucket::Send(const Request& request,
                                   const std::stop_token& stop) {
  std::stop_source either;
  const auto pass_on = [&] { either.request_stop(); };
  const std::stop_callback on_stop(stop, pass_on);
  const std::stop_callback on_interrupt(interrupt_.get_token(), pass_on);
  absl::StatusOr<Reply> reply = Retry(request, either.get_token());
  if (reply.ok()) return reply;
  if (either.stop_requested())
    return Within(Context(request), absl::CancelledError("interrupted"));
  if (absl::IsInvalidArgument(reply.status()))  // The credentials' failure.
    return Failure(request, reply.status().message());
  return Within(Context(request), reply.status());
}

absl::Status Bucket::Failure(const Request& request,
                             absl::string_view cause) const {
  return Within(Context(request), absl::FailedPreconditionError(cause));
}

absl::StatusOr<Reply> Bucket::Retry(const Request& request,
                                    const std::stop_token& stop) {
  const Fields digests = DigestHeaders(request.body);
  const auto start = SteadyClock::now();
  auto stall_limit =
      request.takes_long ? timeouts_.longest_stall : timeouts_.first_stall;
  auto backoff = kFirstBackoff;
  auto failing_since = SteadyClock::time_point::max();
  bool was_refused = false;
  for (int tries = 1; !stop.stop_requested(); ++tries) {
    ASSIGN_OR_RETURN(const Credentials credentials, credentials_.Get(stop));
    HttpRequest http = Signed(request, digests, credentials);
    http.stall_limit = stall_limit;
    http.deadline = request.time_limit
                        ? start + *request.time_limit
                        : SteadyClock::now() + TransferLimit(request);
    Reply reply = {http_.Send(http, stop)};
    if (!reply.xml.load_buffer(
            reply.body.data(), reply.body.size(),
            pugi::parse_default | pugi::parse_ws_pcdata_single))
      reply.xml.reset();
    const Outcome outcome = OutcomeOf(request, reply);
    if (outcome == Outcome::kDone) {
      has_answered_ = true;
      return reply;
    }

    std::string cause = Describe(reply, credentials);
    if (outcome == Outcome::kRefused) {
      credentials_.Forget(credentials);
      if (!std::exchange(was_refused, true)) continue;
      absl::StrAppend(&cause, " (with credentials from ", credentials.source,
                      ")");
    }
    if (outcome == Outcome::kRefused || outcome == Outcome::kFinal)
      return absl::Status(CodeOf(reply), cause);

    const auto now = SteadyClock::now();
    failing_since = std::min(failing_since, now);
    if (reply.fault == HttpReply::kStalled) {
      failing_since = std::min(failing_since, now - stall_limit);
      stall_limit = std::min(2 * stall_limit, timeouts_.longest_stall);
    }
    const auto patience = outcome == Outcome::kAbsence && !has_answered_
                              ? timeouts_.absence
                              : timeouts_.trouble;
    if (now - failing_since >= patience ||
        (request.time_limit && now + backoff >= http.deadline)) {
      return absl::FailedPreconditionError(absl::StrCat(
          cause, " (tried ", tries, " times in ", (now - start) / 1s, " s)"));
    }
    Sleep(stop, Jittered(backoff));
    backoff = std::min(2 * backoff, kLongestBackoff);
  }
  return absl::CancelledError();
}

HttpRequest Bucket::Signed(const Request& request, const Fields& digests,
                           const Credentials& credentials) const {
  std::string path = endpoint_.path;
  if (path.empty() || !request.key.empty())
    absl::StrAppend(&path, "/", EncodePath(request.key));
  const std::string query = EncodeQuery(request.query);
  Fields headers = request.headers;
  headers["host"] = endpoint_.host;
  headers.insert(digests.begin(), digests.end());
  if (request.method == "PUT" || request.method == "POST")
    headers.emplace("content-type", "application/octet-stream");
  Sign(request.method, path, query, endpoint_.region, credentials, absl::Now(),
       headers);
  return {
      request.method,
      absl::StrCat(endpoint_.origin(), path, query.empty() ? "" : "?", query),
      std::move(headers), request.body, request.into};
}

// An error's other fields are left out, since they may repeat the request.
std::string Bucket::Describe(const Reply& reply,
                             const Credentials& credentials) const {
  const std::string origin = endpoint_.origin();
  if (!IsAnswered(reply))
    return absl::StrCat(origin, ": ", Printable(reply.fault_text));
  std::string region = reply.header("x-amz-bucket-region");
  if (region.empty()) region = ErrorField(reply, "Region");
  std::string text;
  if (!region.empty() && region != endpoint_.region &&
      reply.status / 100 != 2 && reply.status <= 400) {
    text = absl::StrCat("the bucket is in the region ", region, ", not ",
                        endpoint_.region, ": set AWS_REGION=", region);
  } else if (reply.status / 100 == 3) {
    text = "a redirect, which is not followed: check the endpoint and region";
  } else if (reply.xml.child("Error")) {
    const std::string message = ErrorField(reply, "Message");
    text = absl::StrCat(ErrorField(reply, "Code"), message.empty() ? "" : ": ",
                        message);
  } else if (reply.status < 500) {
    text = "its reply is not one that S3 would give";
  }
  text = absl::StrReplaceAll(text, {{credentials.key_id, "***"},
                                    {credentials.secret, "***"},
                                    {credentials.token, "***"}});
  return absl::StrCat(origin, " answered ", reply.status,
                      text.empty() ? "" : ", ",
                      Printable(text.substr(0, kMaxMessageBytes)));
}

std::string Bucket::Context(const Request& request) const {
  const auto prefix = request.query.find("prefix");
  return absl::StrCat(
      "cannot ", request.verb, " s3://", name_, "/",
      Printable(prefix != request.query.end() ? prefix->second : request.key));
}

}  // namespace sherwood::s3
