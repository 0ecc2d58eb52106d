#include "server/cluster/node.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "core/random_id.h"
#include "core/sleep.h"
#include "core/status.h"
#include "server/cluster/planner.h"

namespace sherwood {
namespace {

constexpr char kStateKey[] = "state";
constexpr std::chrono::milliseconds kLookAtEtcdEvery{100};
constexpr std::chrono::milliseconds kLookForStaleEvery{50};
constexpr int kMostSwaps = 20;

Bytes BytesOf(const Etcd::Entry& entry) {
  return std::as_bytes(std::span(entry.value));
}

std::string TextOf(const std::vector<std::byte>& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Nothing if the edit changes nothing.
absl::StatusOr<std::optional<std::vector<std::byte>>> Edited(
    const ClusterState& before, StateKeeper::Edit edit) {
  ClusterState after = before;
  ++after.epoch;
  RETURN_IF_ERROR(edit(after));
  after.Succeed(before);
  std::vector<std::byte> encoded = after.Encode();
  --after.epoch;
  if (after.Encode() == before.Encode()) return std::nullopt;
  return encoded;
}

// Servers of two versions cannot exchange batches. So the first of a new one
// waits until the old ones have stopped, and then stores the state in a form
// that keeps them out.
absl::Status Upgrade(Etcd& etcd, const Etcd::Entry& stored,
                     const ClusterState& state) {
  const uint32_t version = Decoder(BytesOf(stored)).GetVersion();
  if (version == kFormatVersion) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto running, etcd.List(kServersFolder));
  if (running.empty()) {
    ASSIGN_OR_RETURN(const bool won, etcd.Put(kStateKey, TextOf(state.Encode()),
                                              stored.modified));
    if (won) return absl::OkStatus();
  }
  return absl::UnavailableError(
      absl::StrCat("the cluster's servers of format version ", version,
                   " to stop: they cannot run beside this one, of version ",
                   kFormatVersion));
}

void LogNews(const ClusterState& before, const ClusterState& after) {
  for (const ClusterState::Server& server : before.servers) {
    if (server.up && !after.IsUp(server.id))
      spdlog::log(before.CopiesOn(server.id) > 0 ? spdlog::level::warn
                                                 : spdlog::level::info,
                  "{} has left the cluster", server.address);
  }
  for (const ClusterState::Server& server : after.servers) {
    const ClusterState::Server* old = before.Find(server.id);
    if (server.up && (old == nullptr || *old != server))
      spdlog::info("{} {}", server.address,
                   server.draining ? "is draining" : "has joined the cluster");
  }
  const ClusterState::Health was = before.health(), is = after.health();
  if ((was.lost > 0) != (is.lost > 0) || (was.exposed > 0) != (is.exposed > 0))
    spdlog::info("{} slots have no copy, and {} have too few", is.lost,
                 is.exposed);
}

}  // namespace

absl::StatusOr<ClusterState> Node::Found(Etcd& etcd,
                                         const ClusterOptions& options,
                                         uint32_t slots, bool must_exist) {
  auto entry = etcd.Get(kStateKey);
  if (absl::IsNotFound(entry.status())) {
    if (must_exist)
      return absl::FailedPreconditionError(absl::StrCat(
          "the data directory belongs to a cluster, and ",
          entry.status().message(), ": check --etcd and --cluster"));
    ClusterState first = {RandomId(), 1, 1, options.replicas};
    first.slots.resize(slots);
    RETURN_IF_ERROR(etcd.Put(kStateKey, TextOf(first.Encode()), 0).status());
    entry = etcd.Get(kStateKey);
  }
  RETURN_IF_ERROR(entry.status());
  const Etcd::Entry stored = entry->value_or(Etcd::Entry());
  ASSIGN_OR_RETURN(ClusterState state, ClusterState::Decode(BytesOf(stored)));
  if (state.slots.size() != slots || state.replicas != options.replicas)
    return Invalid("cluster '", options.name, "' was made with --slots ",
                   state.slots.size(), " --replicas ", state.replicas,
                   ", which all its servers must have");
  RETURN_IF_ERROR(Upgrade(etcd, stored, state));
  return state;
}

Node::Node(Etcd& etcd, const ClusterOptions& options, uint64_t id, Shard& shard,
           Durability& durability, size_t most_tail_bytes)
    : etcd_(etcd),
      id_(id),
      replication_(shard, durability.log(), id, most_tail_bytes),
      context_{*this, shard, replication_, durability, options},
      roll_(etcd) {
  shard.set_keeper(this);
  durability.set_replication(&replication_);
}

void Node::Join(const std::string& address) {
  const ClusterState::Server self = {id_, context_.shard.process_id(), address};
  wiper_ = std::jthread(std::bind_front(&Node::WipeStaleSlots, this));
  tender_ = std::jthread(std::bind_front(&Node::Tend, this, self));
}

void Node::Leave() {
  replication_.Stop();
  tender_ = {};
  wiper_ = {};
  links_.clear();
  presence_.reset();
}

std::shared_ptr<const ClusterState> Node::state() const {
  const MutexLock lock(mutex_);
  return state_;
}

absl::Status Node::Change(Edit edit) {
  for (int swap = 0; swap < kMostSwaps; ++swap) {
    const auto found = etcd_.Get(kStateKey);
    if (!found.ok()) return absl::UnavailableError(found.status().message());
    const Etcd::Entry entry = found->value_or(Etcd::Entry());
    const uint64_t known_epoch = adopted_epoch_;
    RETURN_IF_ERROR(Adopt(BytesOf(entry)));
    ASSIGN_OR_RETURN(const ClusterState before,
                     ClusterState::Decode(BytesOf(entry)));
    // Another server has won since or, if that lasts, etcd has gone back.
    if (before.epoch < known_epoch) continue;
    ASSIGN_OR_RETURN(const auto after, Edited(before, edit));
    if (!after) return absl::OkStatus();
    ASSIGN_OR_RETURN(const bool won,
                     etcd_.Put(kStateKey, TextOf(*after), entry.modified));
    if (won) return Adopt(*after);
    std::this_thread::sleep_for(std::chrono::microseconds(RandomId() % 4000));
  }
  return absl::UnavailableError(
      "the cluster's state keeps changing, or etcd has an older one than this "
      "server");
}

absl::Status Node::Adopt(Bytes encoded_state) {
  ASSIGN_OR_RETURN(ClusterState decoded, ClusterState::Decode(encoded_state));
  const MutexLock adopting(adopt_mutex_);
  const auto before = state();
  if (decoded.slots.size() != context_.shard.slot_count() ||
      (before != nullptr && decoded.id != before->id))
    return absl::FailedPreconditionError(
        "the state is of another cluster with the same name");
  if (decoded.epoch <= adopted_epoch_) return absl::OkStatus();
  auto after = before;
  if (before == nullptr || decoded.epoch > before->epoch) {
    after = std::make_shared<const ClusterState>(std::move(decoded));
    if (before != nullptr) LogNews(*before, *after);
    const MutexLock lock(mutex_);
    state_ = after;
  }
  RETURN_IF_ERROR(replication_.Adopt(*after));
  adopted_epoch_ = after->epoch;
  replication_.Announce();
  WantChange();
  return absl::OkStatus();
}

void Node::WantChange() {
  const MutexLock lock(mutex_);
  wants_change_ = true;
  woken_.notify_all();
}

// With a wrong address it would hold clients up, or displace another server.
bool Node::AwaitOwnAnswer(const ClusterState::Server& self,
                          const std::stop_token& stop) {
  const Link link(context_, self);
  for (bool warned = false; !link.has_answered();) {
    if (link.is_silent() && !std::exchange(warned, true))
      spdlog::error(
          "not joining until it reaches itself at {}: check --advertise and "
          "--peer-*",
          self.address);
    if (!Sleep(stop, std::chrono::milliseconds(5))) return false;
  }
  return true;
}

void Node::Tend(const ClusterState::Server& self, const std::stop_token& stop) {
  if (!AwaitOwnAnswer(self, stop)) return;
  presence_ = std::make_unique<Presence>(etcd_, self);
  constexpr auto kShortestPause = kLookAtEtcdEvery / 10;
  while (Sleep(stop, kShortestPause)) {
    TendLinks();
    const absl::Status status = Look();
    // With a failing disk it would hold up its slots and, as the planner, all.
    const Log* log = context_.durability.log();
    const bool logs =
        log == nullptr || !log->failing() || context_.durability.Flush().ok();
    const auto known = state();
    presence_->is_fit = (logs || known->replicas == 1) &&
                        (status.ok() || absl::IsUnavailable(status) ||
                         adopted_epoch_ == known->epoch);
    if (reaches_etcd_.exchange(status.ok()) != status.ok()) {
      if (status.ok()) spdlog::info("in touch with etcd again");
      if (!status.ok())
        spdlog::warn("serving on, but the cluster cannot change: {}",
                     std::string(status.message()));
    }
    MutexLock lock(mutex_);
    woken_.wait_for(lock, stop, kLookAtEtcdEvery - kShortestPause,
                    [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
                      return std::exchange(wants_change_, false);
                    });
  }
}

absl::Status Node::Look() {
  ASSIGN_OR_RETURN(const auto entry, etcd_.Get(kStateKey, revision_));
  if (entry) {
    RETURN_IF_ERROR(Adopt(BytesOf(*entry)));
    revision_ = entry->modified;
  }
  const auto known = state();
  ASSIGN_OR_RETURN(const auto living,
                   roll_.Call(context_.shard.process_id(), *known));
  std::set<uint64_t> silent, unfit;
  if (context_.shard.memory().is_short_here()) unfit.insert(id_);
  for (const Link& link : links_) {
    if (link.is_silent()) silent.insert(link.peer().id);
    if (link.is_silent() || link.is_short_of_memory())
      unfit.insert(link.peer().id);
  }
  const auto edit = [&](ClusterState& state) {
    for (SlotCopy& copy : replication_.copies()) copy.Amend(silent, state);
    if (living) Plan(*living, unfit, state);
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const auto needed, Edited(*known, edit));
  return needed ? Change(edit) : absl::OkStatus();
}

void Node::TendLinks() {
  const auto known = state();
  const auto is_to = [](const ClusterState::Server& server, const Link& link) {
    return server.up && server.life == link.peer().life;
  };
  links_.remove_if([&](const Link& link) {
    return std::ranges::none_of(known->servers, [&](const auto& server) {
      return is_to(server, link);
    });
  });
  for (const ClusterState::Server& server : known->servers) {
    if (server.up && server.id != id_ &&
        std::ranges::none_of(links_, std::bind_front(is_to, server)))
      links_.emplace_back(context_, server);
  }
  context_.shard.memory().SetShortElsewhere(
      known->replicas > 1 &&
      std::ranges::any_of(links_, &Link::is_short_of_memory));
  for (const Link& link : links_) {
    if (!link.is_silent()) continue;
    for (SlotCopy& copy : replication_.copies())
      copy.StopCopyingTo(link.peer().id);
  }
}

void Node::WipeStaleSlots(const std::stop_token& stop) {
  do {
    for (SlotCopy& copy : replication_.copies()) {
      if (stop.stop_requested() || !copy.NeedsWipe()) continue;
      context_.durability.BetweenSnapshots([&] { copy.Wipe(); });
      WantChange();
    }
  } while (Sleep(stop, kLookForStaleEvery));
}

}  // namespace sherwood
