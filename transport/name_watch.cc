#include "transport/name_watch.h"

#include <arpa/inet.h>

#include <algorithm>
#include <optional>
#include <set>
#include <thread>

#include "base/clock.h"
#include "base/mutex.h"
#include "os/resolve.h"
#include "os/unix_socket.h"

namespace sherwood::internal {
namespace {

constexpr std::chrono::milliseconds kLookUpEvery{900};

bool IsName(const std::string& host) {
  in_addr ignored = {};
  return host != "localhost" && host.find(':') == std::string::npos &&
         inet_pton(AF_INET, host.c_str(), &ignored) != 1;
}

}  // namespace

struct NameWatch::State {
  void LookUp() ABSL_LOCKS_EXCLUDED(mutex) {
    std::set<std::string> found;
    const auto list = ResolveHost(address);
    for (const addrinfo* each = list.ok() ? list->get() : nullptr;
         each != nullptr; each = each->ai_next)
      found.emplace(reinterpret_cast<const char*>(each->ai_addr),
                    each->ai_addrlen);
    const MutexLock lock(mutex);
    if (!first) first = found;
    has_moved = !found.empty() &&
                std::ranges::find_first_of(found, *first) == found.end();
    next_lookup = SteadyClock::now() + kLookUpEvery;
  }

  const Address address;
  Mutex mutex;
  std::optional<std::set<std::string>> first ABSL_GUARDED_BY(mutex);
  bool has_moved ABSL_GUARDED_BY(mutex) = false;
  SteadyClock::time_point next_lookup ABSL_GUARDED_BY(mutex);
};

NameWatch::NameWatch(const std::string& address) {
  const absl::StatusOr<Address> parsed = ParseAddress(address);
  if (SocketPathOf(address) || !parsed.ok() || !IsName(parsed->host)) return;
  state_.reset(new State{*parsed});
  HasMoved();
}

bool NameWatch::HasMoved() const {
  if (state_ == nullptr) return false;
  const MutexLock lock(state_->mutex);
  if (SteadyClock::now() >= state_->next_lookup) {
    state_->next_lookup = SteadyClock::time_point::max();
    // getaddrinfo cannot be interrupted.
    std::thread(&State::LookUp, state_).detach();
  }
  return state_->has_moved;
}

}  // namespace sherwood::internal
