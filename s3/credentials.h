#pragma once

#include <stop_token>
#include <string>

#include "absl/time/time.h"
#include "base/mutex.h"
#include "s3/profile.h"
#include "s3/timeouts.h"

namespace sherwood::s3 {

struct Credentials {
  std::string key_id;
  std::string secret;
  std::string token;   // Only temporary credentials have one.
  std::string source;  // Where they came from, for errors.
  absl::Time expiry = absl::InfiniteFuture();

  bool operator==(const Credentials&) const = default;
};

// Fails, and says why, if there is nowhere to get credentials from. It runs no
// process.
absl::Status CheckForCredentials(const Profile& profile);

// Keeps credentials, and gets new ones before they expire. Thread-safe.
class CredentialCache {
 public:
  explicit CredentialCache(Timeouts::Time process_limit)
      : process_limit_(process_limit) {}

  absl::StatusOr<Credentials> Get(const std::stop_token& stop);
  // If these are the ones kept, the next Get reads the files again.
  void Forget(const Credentials& refused);

 private:
  const Timeouts::Time process_limit_;
  Mutex mutex_;
  std::condition_variable_any fetched_;
  Credentials kept_ ABSL_GUARDED_BY(mutex_) = {.expiry = absl::InfinitePast()};
  absl::Time fetch_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  bool is_fetching_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status last_fetch_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood::s3
