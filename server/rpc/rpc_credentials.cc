#include "server/rpc/rpc_credentials.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "base/invariant.h"
#include "base/owned.h"
#include "server/rpc/route.h"

namespace sherwood {
namespace {

std::string_view ViewOf(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)),
          GRPC_SLICE_LENGTH(slice)};
}

// These credentials use gRPC's C API. In C++ a certificate is either fixed, or
// read from files unchecked, where a key that is replaced a moment late fails
// every handshake.
class TlsCredentials final : public grpc::ServerCredentials {
 public:
  TlsCredentials(const Access& access, RpcMetrics& metrics)
      :
#if __has_include(<grpc/credentials.h>)
        ServerCredentials(nullptr),
#endif
        access_(access),
        metrics_(metrics) {
  }

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>&) override {
    SHERWOOD_INVARIANT(!"the server has its own");
  }

 private:
  // This is private to gRPC too. If it changes, `override` fails the build.
  int AddPortToServer(const std::string& address,
                      grpc_server* server) override {
    const Owned<grpc_server_credentials, grpc_server_credentials_release>
        credentials(grpc_ssl_server_credentials_create_with_options(
            grpc_ssl_server_credentials_create_options_using_config_fetcher(
                access_.options().client_ca.empty()
                    ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                    : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY,
                BeforeHandshake, this)));
    if (access_.options().has_tokens())
      grpc_server_credentials_set_auth_metadata_processor(
          credentials.get(), {.process = BeforeCall, .state = this});
    return grpc_server_add_http2_port(server, address.c_str(),
                                      credentials.get());
  }

  static grpc_ssl_certificate_config_reload_status BeforeHandshake(
      void* state, grpc_ssl_server_certificate_config** config) {
    auto& self = *static_cast<TlsCredentials*>(state);
    const MutexLock lock(self.mutex_);
    const TlsFiles latest = self.access_.tls().contents;
    if (std::exchange(self.in_use_, latest) == latest)
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    const grpc_ssl_pem_key_cert_pair pair = {latest.key.c_str(),
                                             latest.cert.c_str()};
    // gRPC asserts that there are authorities, even when it consults none.
    const std::string& authorities =
        latest.ca.empty() ? latest.cert : latest.ca;
    *config = grpc_ssl_server_certificate_config_create(authorities.c_str(),
                                                        &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  static void BeforeCall(void* state, grpc_auth_context*,
                         const grpc_metadata* headers, size_t count,
                         grpc_process_auth_metadata_done_cb done, void* call) {
    auto& self = *static_cast<TlsCredentials*>(state);
    const std::span all(headers, count);
    const auto header =
        std::ranges::find_if(all, [](const grpc_metadata& each) {
          return ViewOf(each.key) == kTokenHeader;
        });
    const absl::Status status =
        Authenticate(self.access_, self.metrics_,
                     header == all.end() ? "" : ViewOf(header->value))
            .status();
    done(call, nullptr, 0, nullptr, 0,
         static_cast<grpc_status_code>(status.code()),
         status.ok() ? nullptr : std::string(status.message()).c_str());
  }

  const Access& access_;
  RpcMetrics& metrics_;
  Mutex mutex_;
  TlsFiles in_use_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const Access& access,
                                                        RpcMetrics& metrics) {
  if (!access.options().has_tls()) return grpc::InsecureServerCredentials();
  return std::make_shared<TlsCredentials>(access, metrics);
}

}  // namespace sherwood
