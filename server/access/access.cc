#include "server/access/access.h"

#include <spdlog/spdlog.h>

#include <functional>
#include <utility>

#include "core/sleep.h"
#include "core/status.h"

namespace sherwood {

absl::StatusOr<std::unique_ptr<Access>> Access::Open(AccessOptions options) {
  std::unique_ptr<Access> access(new Access(std::move(options)));
  if (!access->options_.has_tls()) return access;
  RETURN_IF_ERROR(access->RereadTls().status());
  RETURN_IF_ERROR(access->RereadTokens().status());
  access->follower_ =
      std::jthread(std::bind_front(&Access::Follow, access.get()));
  return access;
}

Role Access::RoleOf(std::string_view header) const {
  if (!options_.has_tokens()) return Role::kWriter;
  const ReaderLock lock(mutex_);
  return tokens_.RoleOf(header);
}

Tls Access::tls() const {
  const ReaderLock lock(mutex_);
  return tls_;
}

absl::StatusOr<bool> Access::RereadTls() {
  const TlsFiles paths = {options_.client_ca, options_.tls_cert,
                          options_.tls_key};
  ASSIGN_OR_RETURN(const TlsFiles contents, ReadTlsFiles(paths));
  if (const Tls old = tls(); old.context != nullptr && old.contents == contents)
    return false;
  ASSIGN_OR_RETURN(Tls loaded, Tls::Load(paths));
  const WriterLock lock(mutex_);
  tls_ = std::move(loaded);
  return true;
}

absl::StatusOr<bool> Access::RereadTokens() {
  ASSIGN_OR_RETURN(Tokens loaded,
                   Tokens::Load(options_.write_tokens, options_.read_tokens));
  const WriterLock lock(mutex_);
  std::swap(tokens_, loaded);
  return tokens_ != loaded;
}

void Access::Follow(const std::stop_token& stop) {
  absl::Status tls_status, tokens_status;
  const auto report = [](const char* what, const absl::StatusOr<bool>& changed,
                         absl::Status& last) {
    if (changed.value_or(false)) spdlog::info("using the new {}", what);
    if (std::exchange(last, changed.status()) != changed.status() &&
        !changed.ok())
      spdlog::error("keeping the old {}: {}", what,
                    std::string(last.message()));
  };
  while (Sleep(stop, std::chrono::seconds(kRereadSeconds))) {
    report("certificates", RereadTls(), tls_status);
    report("tokens", RereadTokens(), tokens_status);
    stale_ = !tls_status.ok() || !tokens_status.ok();
  }
}

}  // namespace sherwood
