#include "server/cluster/presence.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/sleep.h"
#include "base/status.h"

namespace sherwood {
namespace {

using std::chrono::milliseconds;

// This is the shortest lease that etcd grants.
constexpr std::chrono::seconds kLease{2};
constexpr milliseconds kRenewEvery{200};
constexpr std::chrono::seconds kHung{5};
// When etcd has stalled, every lease lapses at once, and the living need time
// to list themselves again.
constexpr milliseconds kAbsence{600};
constexpr milliseconds kStall{800};
constexpr milliseconds kAfterStall{2500};

}  // namespace

Presence::Presence(Etcd& etcd, Report first, bool may_step_out)
    : etcd_(etcd),
      may_step_out_(may_step_out),
      report_(std::move(first)),
      thread_(std::bind_front(&Presence::Run, this)) {}

void Presence::Vouch(Report report, absl::Status fitness) {
  const MutexLock lock(mutex_);
  report_ = std::move(report);
  fitness_ = std::move(fitness);
  vouched_ = SteadyClock::now();
}

std::string Presence::trouble() const {
  const MutexLock lock(mutex_);
  return trouble_;
}

void Presence::Run(const std::stop_token& stop) {
  do {
    const absl::StatusOr<Report> report = ToList();
    Note(report.ok() ? List(*report) : report.status(), !report.ok());
    if (!report.ok()) Revoke();
  } while (Sleep(stop, kRenewEvery));
  Revoke();
}

absl::StatusOr<Report> Presence::ToList() const {
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(fitness_);
  if (may_step_out_ && SteadyClock::now() > vouched_ + kHung)
    return absl::UnavailableError(
        absl::StrCat("the server has been stuck for ", kHung.count(),
                     " s, as when its data disk hangs"));
  return report_;
}

absl::Status Presence::List(const Report& report) {
  RETURN_IF_ERROR(Renew());
  Etcd::Swap swap = {
      .key = absl::StrCat(kServersFolder,
                          absl::Hex(report.server.id, absl::kZeroPad16)),
      .lease = lease_};
  ASSIGN_OR_RETURN(const Etcd::Listing listing, etcd_.List(swap.key));
  const Etcd::Entry old =
      listing.entries.empty() ? Etcd::Entry() : listing.entries[0];
  const std::vector<std::byte> encoded = report.Encode();
  if (is_listed_ && old.value == encoded) return absl::OkStatus();
  // At first the server replaces the entry of its previous process. Once it has
  // been listed, it yields to a later process.
  if (const auto other = Report::Decode(old.value);
      was_listed_ && other.ok() && other->server.life != report.server.life)
    return absl::UnavailableError(absl::StrCat(
        "the server at ", other->server.address,
        " has a copy of this one's data directory, and has taken its place"));
  swap.expected[swap.key] = old.modified;
  swap.value = encoded;
  ASSIGN_OR_RETURN(const int64_t revision, etcd_.Put(swap));
  is_listed_ = revision != 0;
  was_listed_ |= is_listed_;
  return is_listed_ ? absl::OkStatus()
                    : absl::UnavailableError("its key keeps changing");
}

absl::Status Presence::Renew() {
  if (lease_ != 0) {
    ASSIGN_OR_RETURN(const bool held, etcd_.Renew(lease_));
    if (held) return absl::OkStatus();
    lease_ = 0;
    Note(absl::UnavailableError("it lapsed, since this server or etcd stalled"),
         /*is_sure=*/true);
  }
  is_listed_ = false;
  ASSIGN_OR_RETURN(lease_, etcd_.Grant(kLease));
  return absl::OkStatus();
}

void Presence::Revoke() {
  if (lease_ != 0) etcd_.Revoke(std::exchange(lease_, 0)).IgnoreError();
}

// A failure that may be transient matters only once it has outlasted the lease.
void Presence::Note(const absl::Status& listed, bool is_sure) {
  const auto now = SteadyClock::now();
  if (listed.ok()) last_listed_ = now;
  if (!listed.ok() && !is_sure && now < last_listed_ + kLease) return;
  const std::string trouble(listed.message());
  {
    const MutexLock lock(mutex_);
    if (std::exchange(trouble_, trouble).empty() == trouble.empty()) return;
  }
  if (listed.ok()) return spdlog::info("holding a lease in etcd again");
  spdlog::warn(
      "holding no lease in etcd, so other servers may take over its slots: {}",
      trouble);
}

absl::Status LiveServers::Read() {
  ASSIGN_OR_RETURN(Etcd::Listing listing, etcd_.List(kServersFolder));
  const auto now = SteadyClock::now();
  if (now - std::exchange(last_read_, now) > kStall) steady_since_ = now;

  std::ranges::sort(listing.entries, {}, &Etcd::Entry::created);
  listed_.clear();
  for (const Etcd::Entry& entry : listing.entries) {
    absl::StatusOr<Report> report = Report::Decode(entry.value);
    if (!report.ok()) continue;
    // An address has one server, so the one before is dead.
    std::erase_if(listed_, [&](const Report& other) {
      return other.server.address == report->server.address;
    });
    last_seen_[report->server.id] = now;
    listed_.push_back(*std::move(report));
  }
  std::erase_if(last_seen_,
                [&](const auto& seen) { return now - seen.second > kAbsence; });
  return absl::OkStatus();
}

std::vector<Report> LiveServers::Living(const ClusterState& state) const {
  std::vector<Report> living = listed_;
  for (const ClusterState::Server& server : state.servers) {
    const bool is_listed = std::ranges::any_of(listed_, [&](const Report& one) {
      return one.server.id == server.id || one.server.address == server.address;
    });
    // A server that is briefly missing keeps what it has, and is given nothing.
    // A missing one that was draining has stopped.
    if (server.is_staying() && !is_listed &&
        (last_seen_.contains(server.id) ||
         last_read_ - steady_since_ < kAfterStall))
      living.push_back({.server = server, .standing = 0});
  }
  return living;
}

}  // namespace sherwood
