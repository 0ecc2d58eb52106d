// The files of certificates, keys and tokens, for clients and servers alike. No
// error shows what one holds.

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

struct ssl_ctx_st;

namespace sherwood {

// A token travels in this header, after this prefix.
inline constexpr char kTokenHeader[] = "authorization";
inline constexpr char kTokenPrefix[] = "Bearer ";

// One on each line, and at least one. Lines that start with # are comments.
absl::StatusOr<std::vector<std::string>> ReadTokens(const std::string& path);

// One side's files, in PEM. Any may be empty, but `cert` goes with `key`.
struct TlsFiles {
  bool operator==(const TlsFiles&) const = default;

  std::string ca;    // The authorities that vouch for the other side.
  std::string cert;  // This side's own, and then any intermediates.
  std::string key;
};

// From the files' paths to what they hold.
absl::StatusOr<TlsFiles> ReadTlsFiles(const TlsFiles& paths);

struct Tls {
  enum Side : uint8_t { kClient, kServer };

  // gRPC takes bad files in silence, and then fails every handshake. This says
  // which file is bad, and how.
  static absl::StatusOr<Tls> Load(Side side, const TlsFiles& paths);

  TlsFiles contents;
  std::shared_ptr<ssl_ctx_st> context;  // For TLS that is not gRPC's.
  int64_t expiry_s = 0;  // The first in this side's chain, since 1970.
};

}  // namespace sherwood
