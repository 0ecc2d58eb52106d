#include "transport/credentials.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "core/limits.h"

namespace sherwood {
namespace {

absl::StatusOr<std::string> ReadCredential(const std::string& path) {
  if (path.empty()) return "";
  const auto unreadable = [&](const auto&... why) {
    return Invalid("cannot read ", path, ": ", why...);
  };
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0) return unreadable(std::strerror(errno));
  // A pipe could not be read a second time.
  if (!S_ISREG(info.st_mode)) return unreadable("it is not a regular file");
  if (static_cast<size_t>(info.st_size) > kMaxCredentialBytes)
    return unreadable("it is over ", kMaxCredentialBytes, " bytes");
  std::ifstream file(path, std::ios::binary);
  if (!file) return unreadable(std::strerror(errno));
  std::string text(info.st_size, '\0');
  text.resize(file.read(text.data(), info.st_size).gcount());
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    return unreadable("it is in UTF-16, so save it as UTF-8");
  return text;
}

// The error has OpenSSL's first reason, which is the one nearest the cause.
absl::Status NotPem(const std::string& path, const char* of) {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  return Invalid(path, " is not ", of,
                 " in PEM: ", reason != nullptr ? reason : "it cannot be read");
}

int64_t ExpiryOf(const X509* cert) {
  std::tm end = {};
  ASN1_TIME_to_tm(X509_get0_notAfter(cert), &end);
  return timegm(&end);
}

// Loads a certificate and its key, and returns when the chain expires.
absl::StatusOr<int64_t> UseIdentity(SSL_CTX* context, Tls::Side side,
                                    const TlsFiles& paths) {
  // Without this, OpenSSL would ask the terminal for a passphrase.
  SSL_CTX_set_default_passwd_cb(context,
                                [](char*, int, int, void*) { return -1; });
  if (SSL_CTX_use_PrivateKey_file(context, paths.key.c_str(),
                                  SSL_FILETYPE_PEM) != 1)
    return NotPem(paths.key, "a private key, with no passphrase,");
  if (SSL_CTX_use_certificate_chain_file(context, paths.cert.c_str()) != 1)
    return NotPem(paths.cert, "a usable certificate");
  if (SSL_CTX_check_private_key(context) != 1)
    return Invalid(paths.key, " is not the key of ", paths.cert);

  X509* cert = SSL_CTX_get0_certificate(context);
  const bool serves = side == Tls::kServer;
  if (X509_check_purpose(
          cert, serves ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT,
          0) != 1)
    return Invalid(paths.cert, " is not for a ", serves ? "server" : "client",
                   ", by its key usage");
  int64_t expiry_s = ExpiryOf(cert);
  if (const int64_t ago_s = std::time(nullptr) - expiry_s; ago_s >= 0)
    return Invalid(paths.cert, " expired ", ago_s / 86400, " days ago");

  STACK_OF(X509)* chain = nullptr;
  SSL_CTX_get0_chain_certs(context, static_cast<void*>(&chain));
  for (int i = 0; i < sk_X509_num(chain); ++i)
    expiry_s = std::min(expiry_s, ExpiryOf(sk_X509_value(chain, i)));
  return expiry_s;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ReadTokens(const std::string& path) {
  // It may be a token, given in place of its file.
  if (path.size() >= kMinTokenBytes && path.find('/') == std::string::npos &&
      access(path.c_str(), F_OK) != 0)
    return Invalid(
        "there is no such file of tokens: give its path, and not a token");
  ASSIGN_OR_RETURN(const std::string text, ReadCredential(path));
  std::vector<std::string> tokens;
  int number = 0;
  for (absl::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xef\xbb\xbf"), '\n')) {
    ++number;
    // A lone CR would hide the lines after it in a comment.
    for (absl::string_view token : absl::StrSplit(line, '\r')) {
      token = absl::StripAsciiWhitespace(token);
      if (token.empty() || token[0] == '#') continue;
      if (token.size() < kMinTokenBytes || token.size() > kMaxTokenBytes ||
          !std::ranges::all_of(token, absl::ascii_isgraph)) {
        return Invalid(path, ", line ", number, ": a token is ", kMinTokenBytes,
                       " to ", kMaxTokenBytes,
                       " ASCII characters with no space, such as 'openssl "
                       "rand -hex 32' prints");
      }
      tokens.emplace_back(token);
    }
  }
  if (tokens.empty()) return Invalid(path, " has no token");
  return tokens;
}

absl::StatusOr<TlsFiles> ReadTlsFiles(const TlsFiles& paths) {
  TlsFiles contents;
  ASSIGN_OR_RETURN(contents.ca, ReadCredential(paths.ca));
  ASSIGN_OR_RETURN(contents.cert, ReadCredential(paths.cert));
  ASSIGN_OR_RETURN(contents.key, ReadCredential(paths.key));
  return contents;
}

absl::StatusOr<Tls> Tls::Load(Side side, const TlsFiles& paths) {
  // gRPC's threads can outlive main, and OpenSSL would free its state under
  // them. If the process has used OpenSSL already, its own choice stands.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  ERR_clear_error();
  const absl::Cleanup leave_no_error = ERR_clear_error;
  Tls tls = {.context = {SSL_CTX_new(TLS_method()), SSL_CTX_free}};
  ASSIGN_OR_RETURN(tls.contents, ReadTlsFiles(paths));
  SSL_CTX* context = tls.context.get();
  if (context == nullptr) return absl::InternalError("OpenSSL cannot start");
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  // A resumed session would skip the check of the other side.
  SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  if (!paths.ca.empty()) {
    if (SSL_CTX_load_verify_file(context, paths.ca.c_str()) != 1)
      return NotPem(paths.ca, "a list of certificates");
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    // As in gRPC, an intermediate can be trusted without its root.
    X509_STORE_set_flags(SSL_CTX_get_cert_store(context),
                         X509_V_FLAG_PARTIAL_CHAIN);
  }
  if (!paths.cert.empty()) {
    ASSIGN_OR_RETURN(tls.expiry_s, UseIdentity(context, side, paths));
  }
  return tls;
}

}  // namespace sherwood
