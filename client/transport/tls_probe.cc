#include "client/transport/tls_probe.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/owned.h"
#include "os/descriptor.h"
#include "os/resolve.h"
#include "os/unix_socket.h"

namespace sherwood::internal {
namespace {

// OpenSSL works on buffers here. On the socket itself it could raise SIGPIPE in
// the caller's process.
class Handshake {
 public:
  enum Outcome : uint8_t { kDone, kFailed, kSilent };

  Handshake(SSL* ssl, int socket, SteadyClock::time_point deadline)
      : ssl_(ssl), socket_(socket), deadline_(deadline) {
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  }

  // Moves bytes until step() no longer wants any.
  template <typename Step>
  Outcome Run(Step step) {
    char bytes[4096];
    while (true) {
      const int result = step();
      if (result <= 0 && !SSL_want_read(ssl_)) return kFailed;
      for (int size;
           (size = BIO_read(SSL_get_wbio(ssl_), bytes, sizeof(bytes))) > 0;) {
        if (!Await(POLLOUT) || send(socket_, bytes, size, MSG_NOSIGNAL) != size)
          return kSilent;
      }
      if (result > 0) return kDone;
      if (!Await(POLLIN)) return kSilent;
      const ssize_t size = recv(socket_, bytes, sizeof(bytes), 0);
      if (size <= 0) return kFailed;
      BIO_write(SSL_get_rbio(ssl_), bytes, static_cast<int>(size));
    }
  }

 private:
  bool Await(short event) const {
    const auto left_ms = static_cast<int>((deadline_ - SteadyClock::now()) /
                                          std::chrono::milliseconds(1));
    pollfd wanted = {socket_, event};
    return left_ms > 0 && poll(&wanted, 1, left_ms) == 1;
  }

  SSL* const ssl_;
  const int socket_;
  const SteadyClock::time_point deadline_;
};

// Tries a handshake, and returns what is wrong or an empty string.
std::string Diagnose(int socket, const std::string& name,
                     const Identity& identity,
                     SteadyClock::time_point deadline) {
  const absl::StatusOr<Tls> tls =
      identity.tls ? *identity.tls : Tls::Load(Tls::kClient, {});
  const Owned<SSL, SSL_free> owner(tls.ok() ? SSL_new(tls->context.get())
                                            : nullptr);
  SSL* ssl = owner.get();
  if (ssl == nullptr) return "";
  constexpr unsigned char kHttp2[] = {2, 'h', '2'};
  SSL_set_alpn_protos(ssl, kHttp2, sizeof(kHttp2));
  SSL_set_tlsext_host_name(ssl, name.c_str());
  SSL_set1_host(ssl, name.c_str());
  bool cert_wanted = false;
  SSL_set_cert_cb(
      ssl,
      [](SSL*, void* wanted) -> int {
        return *static_cast<bool*>(wanted) = true;
      },
      &cert_wanted);

  Handshake handshake(ssl, socket, deadline);
  Handshake::Outcome outcome = handshake.Run([&] { return SSL_connect(ssl); });
  if (!identity.tls) {
    return outcome == Handshake::kDone || cert_wanted
               ? "the server uses TLS, and this client does not: set "
                 "SHERWOOD_TLS_CA"
               : "";
  }
  if (ERR_GET_REASON(ERR_peek_error()) == SSL_R_WRONG_VERSION_NUMBER)
    return "this client uses TLS, and the server does not: unset "
           "SHERWOOD_TLS_CA, or give the server --tls-cert";
  const long verdict = SSL_get_verify_result(ssl);
  if (verdict == X509_V_ERR_HOSTNAME_MISMATCH ||
      verdict == X509_V_ERR_IP_ADDRESS_MISMATCH)
    return absl::StrCat("the server's certificate is not for '", name,
                        "': use a name that it has, or set "
                        "SHERWOOD_TLS_SERVER_NAME to one");
  if (verdict != X509_V_OK)
    return absl::StrCat(
        "the server's certificate is not trusted under SHERWOOD_TLS_CA: ",
        X509_verify_cert_error_string(verdict));

  // Under TLS 1.3 the server judges our certificate after we are done. If it is
  // content, it speaks first.
  char byte = 0;
  if (cert_wanted && outcome == Handshake::kDone)
    outcome = handshake.Run([&] { return SSL_read(ssl, &byte, 1); });
  if (!cert_wanted || outcome != Handshake::kFailed) return "";
  return identity.tls->contents.cert.empty()
             ? "the server needs a client certificate: set "
               "SHERWOOD_CLIENT_CERT and SHERWOOD_CLIENT_KEY"
             : "the server refused this client's certificate: is it from an "
               "authority in the server's --client-ca?";
}

absl::Status ProbeAt(const sockaddr* address, socklen_t size,
                     const std::string& host, const Identity& identity,
                     SteadyClock::time_point deadline) {
  const Descriptor connection(socket(
      address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!connection.is_open()) return absl::OkStatus();
  if (connect(connection.get(), address, size) != 0 && errno != EINPROGRESS)
    return absl::OkStatus();
  const std::string fault =
      Diagnose(connection.get(),
               identity.server_name.empty() ? host : identity.server_name,
               identity, deadline);
  ERR_clear_error();
  return fault.empty() ? absl::OkStatus() : absl::UnauthenticatedError(fault);
}

}  // namespace

absl::Status ProbeTls(const std::string& address, const Identity& identity,
                      SteadyClock::time_point deadline) {
  if (const std::optional<std::string> path = SocketPathOf(address)) {
    ASSIGN_OR_RETURN(const sockaddr_un local, SocketAddressOf(*path));
    return ProbeAt(reinterpret_cast<const sockaddr*>(&local), sizeof(local),
                   "localhost", identity, deadline);
  }
  ASSIGN_OR_RETURN(const Address parsed, ParseAddress(address));
  const auto list = ResolveHost(parsed);
  if (!list.ok()) return absl::OkStatus();
  for (const addrinfo* at = list->get(); at != nullptr; at = at->ai_next)
    RETURN_IF_ERROR(
        ProbeAt(at->ai_addr, at->ai_addrlen, parsed.host, identity, deadline));
  return absl::OkStatus();
}

}  // namespace sherwood::internal
