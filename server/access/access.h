#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "core/mutex.h"
#include "proto/credentials.h"
#include "server/access/options.h"
#include "server/access/tokens.h"

namespace sherwood {

// A server's credentials. It follows their files, so that replacing one takes
// no restart; while a file is bad, what it last held stays in use. Thread-safe.
class Access {
 public:
  static constexpr int kRereadSeconds = 1;

  static absl::StatusOr<std::unique_ptr<Access>> Open(AccessOptions options);

  // For an authorization header. A server with no tokens lets anyone write.
  Role RoleOf(std::string_view header) const ABSL_LOCKS_EXCLUDED(mutex_);

  // With no context, if the server has no TLS.
  Tls tls() const ABSL_LOCKS_EXCLUDED(mutex_);

  bool stale() const { return stale_; }  // A file is bad now.
  const AccessOptions& options() const { return options_; }

 private:
  explicit Access(AccessOptions options) : options_(std::move(options)) {}

  // These return whether anything changed.
  absl::StatusOr<bool> RereadTls() ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<bool> RereadTokens() ABSL_LOCKS_EXCLUDED(mutex_);
  void Follow(const std::stop_token& stop);

  const AccessOptions options_;
  mutable SharedMutex mutex_;
  Tls tls_ ABSL_GUARDED_BY(mutex_);
  Tokens tokens_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> stale_ = false;
  std::jthread follower_;
};

}  // namespace sherwood
