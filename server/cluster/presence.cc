#include "server/cluster/presence.h"

#include <algorithm>

#include "core/sleep.h"
#include "core/status.h"

namespace sherwood {
namespace {

using std::chrono::milliseconds;

constexpr uint32_t kPresenceVersion = 1;
// The shortest that etcd grants.
constexpr std::chrono::seconds kLease{2};
constexpr milliseconds kRenewEvery{200};
// When etcd has stalled, every lease lapses at once, and the living need time
// to list themselves again.
constexpr milliseconds kAbsence{600};
constexpr milliseconds kStall{800};
constexpr milliseconds kAfterStall{2500};

}  // namespace

Presence::Presence(Etcd& etcd, const ClusterState::Server& self)
    : etcd_(etcd),
      self_(self),
      thread_(std::bind_front(&Presence::Run, this)) {}

void Presence::Run(const std::stop_token& stop) {
  do {
    // The roll says so when etcd is out of reach.
    if (is_fit) Renew().IgnoreError();
  } while (Sleep(stop, kRenewEvery));
  if (lease_ != 0) etcd_.Revoke(lease_).IgnoreError();
}

absl::Status Presence::Renew() {
  if (lease_ != 0) {
    ASSIGN_OR_RETURN(const bool held, etcd_.Renew(lease_));
    if (!held) lease_ = 0;
  }
  if (lease_ == 0) {
    listed_ = false;
    ASSIGN_OR_RETURN(lease_, etcd_.Grant(kLease));
  }
  if (listed_) return absl::OkStatus();
  Encoder out;
  out.Put(kPresenceVersion);
  out.Put(self_.id);
  out.Put(self_.life);
  out.Put(self_.address);
  // At first it takes the place of its last life. Later it yields to its next.
  ASSIGN_OR_RETURN(
      listed_,
      etcd_.Put(
          absl::StrCat(kServersFolder, "/", absl::Hex(self_.id)),
          {reinterpret_cast<const char*>(out.bytes.data()), out.bytes.size()},
          was_listed_ ? std::optional(0) : std::nullopt, lease_));
  was_listed_ = true;
  return absl::OkStatus();
}

absl::StatusOr<std::optional<std::vector<ClusterState::Server>>> Roll::Call(
    uint64_t own_life, const ClusterState& state) {
  using Server = ClusterState::Server;
  ASSIGN_OR_RETURN(const std::vector<Etcd::Entry> entries,
                   etcd_.List(kServersFolder));
  const auto now = SteadyClock::now();
  if (now - std::exchange(last_call_, now) > kStall) steady_since_ = now;

  std::vector<Server> living;
  for (const Etcd::Entry& entry : entries) {
    Decoder in(std::as_bytes(std::span(entry.value)));
    in.Get<uint32_t>();  // Later versions only add to the end.
    const Server server = {in.Get<uint64_t>(), in.Get<uint64_t>(),
                           in.GetString()};
    if (!in.ok() || server.id == 0) continue;
    // An address has one server, so the one before is dead.
    std::erase_if(living, [&](const Server& other) {
      return other.address == server.address;
    });
    living.push_back(server);
    last_seen_[server.id] = now;
  }
  std::erase_if(last_seen_,
                [&](const auto& seen) { return now - seen.second > kAbsence; });
  if (living.empty() || living[0].life != own_life) return std::nullopt;

  for (const Server& server : state.servers) {
    const bool is_known = std::ranges::any_of(living, [&](const Server& other) {
      return other.id == server.id || other.address == server.address;
    });
    if (server.up && !is_known &&
        (last_seen_.contains(server.id) || now - steady_since_ < kAfterStall))
      living.push_back(server);
  }
  return living;
}

}  // namespace sherwood
