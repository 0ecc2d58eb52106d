#pragma once

#include <string>

namespace sherwood {

// Paths. All the rest need the certificate and its key.
struct AccessOptions {
  bool has_tls() const { return !tls_cert.empty(); }
  bool has_tokens() const {
    return !write_tokens.empty() || !read_tokens.empty();
  }
  // Whether a stranger is turned away.
  bool closed() const { return has_tokens() || !client_ca.empty(); }

  std::string tls_cert;
  std::string tls_key;
  std::string client_ca;
  std::string write_tokens;
  std::string read_tokens;
};

}  // namespace sherwood
