#pragma once

#include <string>

namespace sherwood {

// The paths of a server's credentials. All the others need the certificate and
// its key.
struct AccessOptions {
  bool has_tls() const { return !tls_cert.empty(); }
  bool has_tokens() const {
    return !write_tokens.empty() || !read_tokens.empty();
  }
  // Whether callers must authenticate.
  bool closed() const { return has_tokens() || !client_ca.empty(); }

  std::string tls_cert;
  std::string tls_key;
  std::string client_ca;
  std::string write_tokens;
  std::string read_tokens;
};

}  // namespace sherwood
