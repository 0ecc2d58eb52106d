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

// A server's credentials. It follows their files, so that replacing one takes
// no restart; while a file is bad, what it last held stays in use. Thread-safe.
class Access {
 public:
  static absl::StatusOr<std::unique_ptr<Access>> Open(AccessOptions options);

  // For an authorization header. A server with no tokens lets anyone write.
  Role RoleOf(std::string_view header) const ABSL_LOCKS_EXCLUDED(mutex_);

  // With no context, if the server has no TLS.
  Tls tls() const ABSL_LOCKS_EXCLUDED(mutex_);

  bool stale() const { return stale_; }  // A file is bad now.
  const AccessOptions& options() const { return options_; }

 private:
  explicit Access(AccessOptions options) : options_(std::move(options)) {}

  // A bad file holds none of the others back. Returns their errors.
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
