#include "server/metrics/metrics_endpoint.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <event2/thread.h>
#include <netinet/in.h>
#include <openssl/ssl.h>
#include <poll.h>

#include <future>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "base/owned.h"
#include "os/address.h"

namespace sherwood {
namespace {

constexpr int kMaxHeaderBytes = 16 << 10;
constexpr size_t kMaxWaitingScrapes = 64;
constexpr int kIdleSeconds = 60;
constexpr int kUnauthorized = 401;
constexpr char kBusy[] = "too many scrapes are waiting\n";

void Reply(evhttp_request* request, int code, std::string_view text) {
  evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                    "text/plain; version=0.0.4; charset=utf-8");
  if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
    evbuffer_add(evhttp_request_get_output_buffer(request), text.data(),
                 text.size());
  evhttp_send_reply(request, code, nullptr, nullptr);
}

bufferevent* ConnectionOf(evhttp_request* request) {
  evhttp_connection* connection = evhttp_request_get_connection(request);
  return connection ? evhttp_connection_get_bufferevent(connection) : nullptr;
}

// Frees the request if its caller has hung up.
bool EndIfAbandoned(evhttp_request* request) {
  if (bufferevent* connection = ConnectionOf(request)) {
    pollfd peer = {bufferevent_getfd(connection), POLLRDHUP};
    if (poll(&peer, 1, 0) <= 0) return false;
  }
  Reply(request, HTTP_SERVUNAVAIL, kBusy);
  return true;
}

// libevent's limits miss a chunk's size line, and what comes while a reply
// waits. A watermark is no cure: at one it spins, and never sees the peer go.
void HangUpIfFlooded(evbuffer* input, const evbuffer_cb_info*,
                     void* connection) {
  if (evbuffer_get_length(input) > 4 * size_t{kMaxHeaderBytes})
    shutdown(bufferevent_getfd(static_cast<bufferevent*>(connection)),
             SHUT_RDWR);
}

// One thread has all the connections, so a slow or silent peer holds up nobody.
class EventEndpoint final : public MetricsEndpoint {
 public:
  EventEndpoint(const Access& access, ServerMetrics& metrics)
      : access_(access), metrics_(metrics) {}

  ~EventEndpoint() override { event_base_loopexit(base_.get(), nullptr); }

  bool Listen(const Address& address) {
    evhttp* http = http_.get();
    evhttp_set_max_headers_size(http, kMaxHeaderBytes);
    evhttp_set_max_body_size(http, 0);
    evhttp_set_timeout(http, kIdleSeconds);
    evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_bevcb(
        http,
        [](event_base*, void* self) {
          return static_cast<EventEndpoint*>(self)->NewConnection();
        },
        this);
    evhttp_set_gencb(
        http,
        [](evhttp_request* request, void* self) {
          static_cast<EventEndpoint*>(self)->Answer(request);
        },
        this);
    evhttp_bound_socket* socket = evhttp_bind_socket_with_handle(
        http, address.host.c_str(), address.port);
    if (socket == nullptr) return false;
    // With no descriptor to spare, accepting would spin.
    evconnlistener_set_error_cb(
        evhttp_bound_socket_get_listener(socket), [](evconnlistener*, void*) {
          std::this_thread::sleep_for(std::chrono::milliseconds(100));
        });
    sockaddr_in6 bound = {};  // IPv4 has its port in the same place.
    socklen_t size = sizeof(bound);
    getsockname(evhttp_bound_socket_get_fd(socket),
                reinterpret_cast<sockaddr*>(&bound), &size);
    port_ = ntohs(bound.sin6_port);
    loop_ = std::jthread(event_base_dispatch, base_.get());
    return true;
  }

  uint16_t port() const override { return port_; }

 private:
  bufferevent* NewConnection() {
    bufferevent* connection =
        access_.options().has_tls()
            ? bufferevent_openssl_socket_new(
                  base_.get(), -1, SSL_new(access_.tls().context.get()),
                  BUFFEREVENT_SSL_ACCEPTING, BEV_OPT_CLOSE_ON_FREE)
            : bufferevent_socket_new(base_.get(), -1, BEV_OPT_CLOSE_ON_FREE);
    if (connection != nullptr)
      evbuffer_add_cb(bufferevent_get_input(connection), HangUpIfFlooded,
                      connection);
    return connection;
  }

  void Answer(evhttp_request* request) {
    const char* given =
        evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    const std::string_view path = given != nullptr ? given : "";
    if (path == "/live") return Reply(request, HTTP_OK, "live\n");
    if (path == "/ready") {
      const absl::Status ready = metrics_.CheckReady();
      return ready.ok() ? Reply(request, HTTP_OK, "ready\n")
                        : Reply(request, HTTP_SERVUNAVAIL,
                                absl::StrCat(ready.message(), "\n"));
    }
    if (path != "/metrics")
      return Reply(request, HTTP_NOTFOUND,
                   "there are /metrics, /ready and /live\n");
    if (const char* refusal = RefusalOf(request)) {
      evhttp_add_header(evhttp_request_get_output_headers(request),
                        "WWW-Authenticate", "Bearer");
      return Reply(request, kUnauthorized, refusal);
    }
    if (waiting_.size() == kMaxWaitingScrapes &&
        std::erase_if(waiting_, EndIfAbandoned) == 0)
      return Reply(request, HTTP_SERVUNAVAIL, kBusy);
    waiting_.push_back(request);
    if (scraping_.empty()) StartScrape();
  }

  const char* RefusalOf(evhttp_request* request) const {
    // A certificate that is not trusted has failed the handshake.
    const SSL* ssl = bufferevent_openssl_get_ssl(ConnectionOf(request));
    if (!access_.options().client_ca.empty() &&
        (ssl == nullptr || SSL_get0_peer_certificate(ssl) == nullptr))
      return "the server needs a client certificate\n";
    const char* header = evhttp_find_header(
        evhttp_request_get_input_headers(request), kTokenHeader);
    return access_.RoleOf(header != nullptr ? header : "") == Role::kNone
               ? "the server needs a token that it knows\n"
               : nullptr;
  }

  // One scrape runs at a time, for all who were waiting when it began.
  void StartScrape() {
    scraping_.swap(waiting_);
    scrape_ = std::async(std::launch::async, [this] {
      std::string text = metrics_.Scrape();
      event_base_once(
          base_.get(), -1, EV_TIMEOUT,
          [](int, short, void* self) {
            static_cast<EventEndpoint*>(self)->FinishScrape();
          },
          this, nullptr);
      return text;
    });
  }

  void FinishScrape() {
    const std::string text = scrape_.get();
    for (evhttp_request* request : std::exchange(scraping_, {}))
      Reply(request, HTTP_OK, text);
    if (!waiting_.empty() && scraping_.empty()) StartScrape();
  }

  const Access& access_;
  ServerMetrics& metrics_;
  const Owned<event_base, event_base_free> base_{event_base_new()};
  const Owned<evhttp, evhttp_free> http_{evhttp_new(base_.get())};
  uint16_t port_ = 0;
  // Only the loop's thread uses these.
  std::vector<evhttp_request*> waiting_;
  std::vector<evhttp_request*> scraping_;
  std::future<std::string> scrape_;
  std::jthread loop_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(
    const std::string& address, const Access& access, ServerMetrics& metrics) {
  ASSIGN_OR_RETURN(const Address parsed, ParseAddress(address));
  evthread_use_pthreads();
  auto endpoint = std::make_unique<EventEndpoint>(access, metrics);
  if (!endpoint->Listen(parsed))
    return absl::UnavailableError(absl::StrCat("cannot listen on ", address));
  return endpoint;
}

}  // namespace sherwood
