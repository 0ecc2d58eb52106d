#include "server/access/access.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/match.h"
#include "base/sleep.h"
#include "base/status.h"

namespace sherwood {

absl::StatusOr<std::unique_ptr<Access>> Access::Open(AccessOptions options) {
  std::unique_ptr<Access> access(new Access(std::move(options)));
  if (!access->options_.has_tls()) return access;
  for (const absl::Status& error : access->Reread()) RETURN_IF_ERROR(error);
  access->follower_ =
      std::jthread(std::bind_front(&Access::Follow, access.get()));
  return access;
}

Role Access::RoleOf(std::string_view header) const {
  if (!options_.has_tokens()) return Role::kWriter;
  if (!absl::StartsWithIgnoreCase({header.data(), header.size()}, kTokenPrefix))
    return Role::kNone;
  const Tokens::Digest digest =
      Tokens::DigestOf(header.substr(sizeof(kTokenPrefix) - 1));
  const ReaderLock lock(mutex_);
  const bool writes = writers_.Has(digest);
  if (readers_.Has(digest)) return Role::kReader;
  return writes ? Role::kWriter : Role::kNone;
}

Tls Access::tls() const {
  const ReaderLock lock(mutex_);
  return tls_;
}

std::vector<absl::Status> Access::Reread() {
  std::vector<absl::Status> errors = {RereadTls(), RereadTokens(Role::kWriter),
                                      RereadTokens(Role::kReader)};
  std::erase(errors, absl::OkStatus());
  const ReaderLock lock(mutex_);
  if (readers_.Overlaps(writers_))
    errors.push_back(Invalid(options_.read_tokens,
                             " has a token that --write-tokens has too"));
  return errors;
}

absl::Status Access::RereadTls() {
  const TlsFiles paths = {options_.client_ca, options_.tls_cert,
                          options_.tls_key};
  ASSIGN_OR_RETURN(const TlsFiles contents, ReadTlsFiles(paths));
  const Tls old = tls();
  if (old.context != nullptr && old.contents == contents)
    return absl::OkStatus();
  ASSIGN_OR_RETURN(Tls loaded, Tls::Load(Tls::kServer, paths));
  {
    const WriterLock lock(mutex_);
    tls_ = std::move(loaded);
  }
  if (old.context != nullptr) spdlog::info("using the new certificates");
  return absl::OkStatus();
}

absl::Status Access::RereadTokens(Role role) {
  const bool writes = role == Role::kWriter;
  const std::string& path =
      writes ? options_.write_tokens : options_.read_tokens;
  ASSIGN_OR_RETURN(const Tokens loaded, Tokens::Load(path));
  Tokens old;
  {
    const WriterLock lock(mutex_);
    old = std::exchange(writes ? writers_ : readers_, loaded);
  }
  if (old != loaded && old != Tokens())
    spdlog::info("using the new tokens in {}", path);
  return absl::OkStatus();
}

void Access::Follow(const std::stop_token& stop) {
  std::vector<absl::Status> reported;
  while (Sleep(stop, std::chrono::seconds(1))) {
    std::vector<absl::Status> errors = Reread();
    stale_ = !errors.empty();
    for (const absl::Status& error : errors) {
      if (std::ranges::count(reported, error) == 0)
        spdlog::error("cannot use new credentials: {}",
                      std::string(error.message()));
    }
    reported = std::move(errors);
  }
}

}  // namespace sherwood
