#include "s3/http.h"

#include <curl/curl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/invariant.h"
#include "base/owned.h"

namespace sherwood::s3 {
namespace {

constexpr size_t kMaxBodyBytes = 16 << 20;
constexpr size_t kMaxIdleConnections = 16;
constexpr long kCurlBufferBytes = 256 << 10;
constexpr int kCurlPollMs = 100;

using HeaderList = Owned<curl_slist, curl_slist_free_all>;

HeaderList ListOf(const Fields& headers) {
  // Without this, each large body would wait for the server's go-ahead.
  curl_slist* list = curl_slist_append(nullptr, "Expect:");
  for (const auto& [name, value] : headers)
    list = curl_slist_append(list, absl::StrCat(name, ": ", value).c_str());
  return HeaderList(list);
}

HttpReply::Fault FaultOf(CURLcode code) {
  switch (code) {
    case CURLE_OK:
      return HttpReply::kNone;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
      return HttpReply::kAbsent;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
    case CURLE_WRITE_ERROR:
      return HttpReply::kUnusable;
    default:
      return HttpReply::kDropped;
  }
}

}  // namespace

// libcurl's multi interface lets a transfer be stopped at any moment.
class Http::Connection {
 public:
  explicit Connection(const std::string& ca_bundle) {
    SHERWOOD_INVARIANT(easy_ != nullptr && multi_ != nullptr);
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_QUICK_EXIT, 1L);  // A stop does not wait for a name's lookup.
    Set(CURLOPT_PROXY, "");
    Set(CURLOPT_PATH_AS_IS, 1L);
    Set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    Set(CURLOPT_USERAGENT, "sherwood/" SHERWOOD_VERSION);
    Set(CURLOPT_BUFFERSIZE, kCurlBufferBytes);
    Set(CURLOPT_UPLOAD_BUFFERSIZE, kCurlBufferBytes);
    Set(CURLOPT_ERRORBUFFER, error_);
    Set(CURLOPT_WRITEFUNCTION, &Receive);
    Set(CURLOPT_WRITEDATA, this);
    Set(CURLOPT_SOCKOPTFUNCTION, &NoteSocket);
    Set(CURLOPT_SOCKOPTDATA, this);
    if (!ca_bundle.empty()) {
      Set(CURLOPT_CAINFO, ca_bundle.c_str());
      Set(CURLOPT_CAPATH, static_cast<char*>(nullptr));
    }
  }

  HttpReply Send(const HttpRequest& request, const std::stop_token& stop) {
    const HeaderList headers = ListOf(request.headers);
    Set(CURLOPT_URL, request.url.c_str());
    Set(CURLOPT_HTTPHEADER, headers.get());
    Set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
    Set(CURLOPT_HTTPGET, 1L);
    Set(CURLOPT_NOBODY, request.method == "HEAD" ? 1L : 0L);
    if (request.method == "PUT" || request.method == "POST") {
      Set(CURLOPT_POSTFIELDSIZE_LARGE,
          static_cast<curl_off_t>(request.body.size()));
      Set(CURLOPT_POSTFIELDS,
          request.body.empty()
              ? ""
              : reinterpret_cast<const char*>(request.body.data()));
    }
    into_ = request.into;
    reply_ = {};
    error_[0] = 0;

    curl_multi_add_handle(multi_.get(), easy_.get());
    Transfer(request, stop);
    reply_.status = Status();
    for (curl_header* header = nullptr;
         (header = curl_easy_nextheader(easy_.get(), CURLH_HEADER, -1,
                                        header)) != nullptr;)
      reply_.headers[absl::AsciiStrToLower(header->name)] = header->value;
    curl_multi_remove_handle(multi_.get(), easy_.get());
    return std::move(reply_);
  }

 private:
  void Set(CURLoption option, auto value) {
    curl_easy_setopt(easy_.get(), option, value);
  }

  int Status() const {
    long status = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &status);
    return static_cast<int>(status);
  }

  // On a slow link the kernel takes many seconds to send what it has been
  // given, so bytes count only once the peer has them.
  curl_off_t BytesMoved() const {
    int queued = 0;
    ioctl(socket_, SIOCOUTQ, &queued);
    curl_off_t up = 0;
    curl_off_t down = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_SIZE_UPLOAD_T, &up);
    curl_easy_getinfo(easy_.get(), CURLINFO_SIZE_DOWNLOAD_T, &down);
    return up - queued + down;
  }

  void Fail(HttpReply::Fault fault, std::string text) {
    reply_.fault = fault;
    reply_.fault_text = std::move(text);
  }

  void Transfer(const HttpRequest& request, const std::stop_token& stop) {
    const std::stop_callback wake(stop,
                                  [this] { curl_multi_wakeup(multi_.get()); });
    curl_off_t moved = 0;
    for (auto moved_at = SteadyClock::now();;) {
      int count = 0;
      curl_multi_perform(multi_.get(), &count);
      if (const CURLMsg* done = curl_multi_info_read(multi_.get(), &count)) {
        const CURLcode code = done->data.result;
        if (code == CURLE_WRITE_ERROR)
          return Fail(FaultOf(code), "the reply is larger than was asked for");
        return Fail(FaultOf(code),
                    error_[0] != 0 ? error_ : curl_easy_strerror(code));
      }
      const auto now = SteadyClock::now();
      const curl_off_t before = std::exchange(moved, BytesMoved());
      if (moved != before) moved_at = now;
      if (stop.stop_requested()) return Fail(HttpReply::kDropped, "stopped");
      if (now > request.deadline)
        return Fail(HttpReply::kStalled, "the transfer is too slow");
      if (now - moved_at > request.stall_limit)
        return Fail(HttpReply::kStalled, "no answer");
      curl_multi_poll(multi_.get(), nullptr, 0, kCurlPollMs, nullptr);
    }
  }

  static int NoteSocket(void* connection, curl_socket_t socket, curlsocktype) {
    static_cast<Connection*>(connection)->socket_ = socket;
    return CURL_SOCKOPT_OK;
  }

  static size_t Receive(char* bytes, size_t, size_t size, void* connection) {
    Connection& self = *static_cast<Connection*>(connection);
    HttpReply& reply = self.reply_;
    if (self.into_.empty() || self.Status() / 100 != 2) {
      if (reply.body.size() + size > kMaxBodyBytes) return 0;
      reply.body.append(bytes, size);
    } else {
      if (reply.received + size > self.into_.size()) return 0;
      std::memcpy(self.into_.data() + reply.received, bytes, size);
      reply.received += size;
    }
    return size;
  }

  char error_[CURL_ERROR_SIZE] = {};
  curl_socket_t socket_ = CURL_SOCKET_BAD;
  std::span<std::byte> into_;
  HttpReply reply_;
  Owned<CURLM, curl_multi_cleanup> multi_{curl_multi_init()};
  Owned<CURL, curl_easy_cleanup> easy_{curl_easy_init()};
};

std::string HttpReply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

Http::Http(std::string ca_bundle) : ca_bundle_(std::move(ca_bundle)) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  SHERWOOD_INVARIANT(started == CURLE_OK);
}

Http::~Http() = default;

HttpReply Http::Send(const HttpRequest& request, const std::stop_token& stop) {
  std::unique_ptr<Connection> connection;
  if (const MutexLock lock(mutex_); !idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!connection) connection = std::make_unique<Connection>(ca_bundle_);
  HttpReply reply = connection->Send(request, stop);
  const MutexLock lock(mutex_);
  // What has silenced one connection, such as a firewall, may have silenced
  // all.
  if (reply.fault == HttpReply::kStalled) idle_.clear();
  if (reply.fault == HttpReply::kNone && idle_.size() < kMaxIdleConnections)
    idle_.push_back(std::move(connection));
  return reply;
}

}  // namespace sherwood::s3
