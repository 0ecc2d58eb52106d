#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "server/access/options.h"
#include "server/access/role.h"
#include "server/access/tokens.h"
#include "transport/credentials.h"

namespace sherwood {

// A server's credentials. It watches their files, so that replacing one needs
// no restart. While a file is bad, what it last held stays in use. Thread-safe.
class Access {
 public:
  static absl::StatusOr<std::unique_ptr<Access>> Open(AccessOptions options);

  // Returns the role of an authorization header. A server with no tokens lets
  // anyone write.
  Role RoleOf(std::string_view header) const ABSL_LOCKS_EXCLUDED(mutex_);

  // The result has no context if the server has no TLS.
  Tls tls() const ABSL_LOCKS_EXCLUDED(mutex_);

  bool stale() const { return stale_; }  // Whether a file is bad now.
  const AccessOptions& options() const { return options_; }

 private:
  explicit Access(AccessOptions options) : options_(std::move(options)) {}

  // Rereads every file, even if some are bad, and returns their errors.
  std::vector<absl::Status> Reread();
  absl::Status RereadTls() ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status RereadTokens(Role role) ABSL_LOCKS_EXCLUDED(mutex_);
  void Follow(const std::stop_token& stop);

  const AccessOptions options_;
  mutable SharedMutex mutex_;
  Tls tls_ ABSL_GUARDED_BY(mutex_);
  Tokens writers_ ABSL_GUARDED_BY(mutex_);
  Tokens readers_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> stale_ = false;
  std::jthread follower_;
};

}  // namespace sherwood
