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

// Reads a file of tokens, which has one on each line and at least one. Lines
// that start with # are comments.
absl::StatusOr<std::vector<std::string>> ReadTokens(const std::string& path);

// One side's files, in PEM. Any may be empty, but `cert` goes with `key`.
struct TlsFiles {
  bool operator==(const TlsFiles&) const = default;

  std::string ca;    // The authorities that vouch for the other side.
  std::string cert;  // This side's own, and then any intermediates.
  std::string key;
};

// Returns the contents of the files that have these paths.
absl::StatusOr<TlsFiles> ReadTlsFiles(const TlsFiles& paths);

// One side's TLS files, read and checked.
struct Tls {
  enum Side : uint8_t { kClient, kServer };

  // gRPC takes bad files in silence, and then fails every handshake. This says
  // which file is bad, and how.
  static absl::StatusOr<Tls> Load(Side side, const TlsFiles& paths);

  TlsFiles contents;
  std::shared_ptr<ssl_ctx_st> context;  // For TLS outside gRPC.
  // The first expiry in this side's chain, in seconds since 1970.
  int64_t expiry_s = 0;
};

}  // namespace sherwood
