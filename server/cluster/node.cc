#include "server/cluster/node.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/random_id.h"
#include "base/sleep.h"
#include "base/status.h"
#include "server/cluster/planner.h"

namespace sherwood {
namespace {

constexpr std::chrono::milliseconds kLookAtEtcdEvery{100};
constexpr int kMostSwaps = 20;

// Returns the edited state, or null if the edit changes nothing.
absl::StatusOr<SharedState> Edited(const ClusterState& before,
                                   StateKeeper::Edit edit) {
  ClusterState after = before;
  ++after.epoch;
  RETURN_IF_ERROR(edit(after));
  --after.epoch;
  if (after == before) return nullptr;
  ++after.epoch;
  after.FinishEdit(before);
  return std::make_shared<const ClusterState>(std::move(after));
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

Node::Node(Etcd& etcd, const ClusterOptions& options, const MemoryPlan& memory,
           ServerFiles files, uint64_t id, Engine& engine,
           Durability& durability)
    : etcd_(etcd),
      files_(std::move(files)),
      id_(id),
      store_(etcd),
      replication_(engine, durability.log(), id, memory.tail_bytes()),
      context_{*this,        engine.shard(), engine.spiller(),
               replication_, durability,     options},
      report_{.memory_bytes = memory.ForRows(0).soft_bytes},
      servers_(etcd) {
  engine.shard().set_keeper(this);
  durability.set_replication(&replication_);
}

void Node::Join(const std::string& address) {
  report_.server = {.id = id_,
                    .life = context_.shard.process_id(),
                    .address = address,
                    .zone = context_.options.zone};
  janitor_.emplace(context_, files_);
  tender_ = std::jthread(std::bind_front(&Node::Tend, this));
}

void Node::Drain() {
  drains_ = true;
  WantChange();
}

void Node::Leave() {
  replication_.Stop();
  tender_ = {};
  links_.clear();
  janitor_.reset();
}

SharedState Node::state() const {
  const MutexLock lock(mutex_);
  return state_;
}

absl::Status Node::Change(Edit edit) {
  for (int swap = 0; swap < kMostSwaps; ++swap) {
    const uint64_t known_epoch = state()->epoch;
    ASSIGN_OR_RETURN(const auto stored, store_.Read());
    if (stored->state == nullptr || stored->state->epoch < known_epoch)
      return absl::UnavailableError(
          "etcd has lost the cluster's state: see `sherwood status`");
    RETURN_IF_ERROR(Adopt(stored->state));
    ASSIGN_OR_RETURN(const SharedState after, Edited(*stored->state, edit));
    if (after == nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(const bool won, store_.Replace(*stored, after));
    if (won) return Adopt(after);
    std::this_thread::sleep_for(std::chrono::microseconds(RandomId() % 4000));
  }
  return absl::UnavailableError("the cluster's state keeps changing");
}

absl::Status Node::Adopt(SharedState next) {
  const MutexLock adopting(adopt_mutex_);
  const SharedState before = state();
  if (next->slots.size() != context_.shard.slot_count() ||
      (before != nullptr && next->id != before->id))
    return absl::FailedPreconditionError(
        "the state is of another cluster with the same name");
  if (next->epoch <= adopted_epoch_) return absl::OkStatus();
  if (before == nullptr || next->epoch > before->epoch) {
    if (before != nullptr) LogNews(*before, *next);
    const MutexLock lock(mutex_);
    state_ = next;
  } else {
    next = before;  // Its tables could not be stored last time.
  }
  RETURN_IF_ERROR(replication_.Adopt(*next));
  adopted_epoch_ = next->epoch;
  replication_.Announce();
  WantChange();
  return absl::OkStatus();
}

void Node::WantChange() {
  const MutexLock lock(mutex_);
  wants_change_ = true;
  woken_.NotifyAll();
}

absl::Status Node::CheckReady() const {
  const SharedState known = state();
  if (!IsMemberOf(*known))
    return absl::UnavailableError("not a member of the cluster");
  if (drains_ || known->Find(id_)->draining)
    return absl::UnavailableError("draining");
  // While etcd is away no server has a lease, and all serve on.
  if (const std::string trouble = lease_trouble();
      !trouble.empty() && reaches_etcd())
    return absl::UnavailableError("no lease: " + trouble);
  if (repair_.is_waiting())
    return absl::UnavailableError("etcd has lost the cluster's state");
  // Nothing ties a server with no data directory to its cluster. Given a wrong
  // --cluster it makes a new one, and must not seem ready there on its own.
  if (!known->IsRedundant() ||
      (!known->Find(id_)->has_disk() && known->health().exposed > 0))
    return absl::UnavailableError("waiting for every slot to have its copies");
  return has_been_ready_ ? absl::OkStatus()
                         : absl::UnavailableError(
                               "waiting for other servers to reach it, and for "
                               "copies to be in different zones");
}

std::string Node::etcd_trouble() const {
  const MutexLock lock(mutex_);
  return etcd_trouble_;
}

std::string Node::lease_trouble() const {
  const MutexLock lock(mutex_);
  return presence_ != nullptr ? presence_->trouble()
                              : "the server has not joined";
}

bool Node::IsMemberOf(const ClusterState& state) const {
  return state.IsUp(id_) &&
         state.Find(id_)->life == context_.shard.process_id();
}

// The server calls itself before it joins. With a wrong address it would hold
// clients up, or displace another server.
bool Node::AwaitOwnAnswer(const std::stop_token& stop) {
  const Link link(context_, report_.server);
  for (bool warned = false; !link.answered();) {
    if (link.is_silent() && !std::exchange(warned, true))
      spdlog::error(
          "not joining until it reaches itself at {}: check --advertise and "
          "--peer-*",
          report_.server.address);
    if (!Sleep(stop, std::chrono::milliseconds(5))) return false;
  }
  return true;
}

void Node::Tend(const std::stop_token& stop) {
  if (!AwaitOwnAnswer(stop)) return;
  checkup_.Run(links_, report_);
  Presence presence(etcd_, report_, /*may_step_out=*/state()->replicas > 1);
  const auto show = [this](const Presence* shown) {
    const MutexLock lock(mutex_);
    presence_ = shown;
  };
  show(&presence);
  constexpr auto kShortestPause = kLookAtEtcdEvery / 10;
  while (Sleep(stop, kShortestPause)) {
    const absl::Status looked = Look();
    presence.Vouch(report_, CheckFit(looked));
    NoteEtcd(looked);
    if (const SharedState known = state(); !has_been_ready_)
      has_been_ready_ = IsMemberOf(*known) && report_.has_contacts() &&
                        known->IsRedundant() && known->health().crowded == 0;
    MutexLock lock(mutex_);
    woken_.WaitUntil(lock,
                     SteadyClock::now() + kLookAtEtcdEvery - kShortestPause,
                     stop, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
                       return std::exchange(wants_change_, false);
                     });
  }
  show(nullptr);
}

void Node::NoteEtcd(const absl::Status& looked) {
  const std::string trouble(looked.message());
  // While it waits, any new cause is news.
  bool is_news = repair_.is_waiting();
  {
    const MutexLock lock(mutex_);
    const std::string last = std::exchange(etcd_trouble_, trouble);
    is_news = is_news ? last != trouble : last.empty() != trouble.empty();
  }
  if (!is_news) return;
  if (looked.ok()) return spdlog::info("in touch with etcd again");
  spdlog::warn("serving on, but the cluster cannot change: {}", trouble);
}

// A server with a failing disk must leave. It would hold up its own slots and,
// as the planner, all of them.
absl::Status Node::CheckFit(const absl::Status& looked) {
  const SharedState known = state();
  if (known->replicas > 1) {
    RETURN_IF_ERROR(Within("the log is failing", context_.durability.Flush()));
    RETURN_IF_ERROR(checkup_.ProbeColdRows());
  }
  return absl::IsUnavailable(looked) || adopted_epoch_ == known->epoch
             ? absl::OkStatus()
             : looked;
}

// The server also links to servers that are listed and not up, so that they can
// find out whether they are still cut off.
void Node::TendLinks() {
  const SharedState known = state();
  std::map<uint64_t, ClusterState::Server> peers;  // By life.
  for (const ClusterState::Server& server : known->servers) {
    if (server.up) peers[server.life] = server;
  }
  for (const Report& report : servers_.listed()) {
    if (!known->IsUp(report.server.id))
      peers[report.server.life] = report.server;
  }
  std::erase_if(peers, [&](const auto& peer) { return peer.second.id == id_; });
  links_.remove_if(
      [&](const Link& link) { return peers.erase(link.peer().life) == 0; });
  for (const auto& [life, server] : peers)
    links_.emplace_back(context_, server);

  for (const Link& link : links_) {
    if (!link.is_silent()) continue;
    for (SlotCopy& copy : replication_.copies())
      copy.StopCopyingTo(link.peer().id);
  }
}

// The server's slots may grow only as far as all their copies can, including
// those that are missing for now.
bool Node::LacksRoomElsewhere() const {
  const SharedState known = state();
  const auto is_short = [&](const Link& link) {
    return link.is_short_of_memory() && known->IsUp(link.peer().id);
  };
  const bool has_its_share =
      (known->slot_memory > 0 && report_.slot_bytes >= known->slot_memory) ||
      (known->slot_spill > 0 && report_.slot_spill_bytes >= known->slot_spill);
  return known->replicas > 1 && (std::ranges::any_of(links_, is_short) ||
                                 (has_its_share && !known->IsRedundant()));
}

absl::Status Node::Look() {
  TendLinks();
  checkup_.Run(links_, report_);
  context_.shard.memory().SetShortElsewhere(LacksRoomElsewhere());
  report_.server.draining = drains_;
  unreachable_servers_ = report_.silent.size();

  const uint64_t known_epoch = state()->epoch;
  ASSIGN_OR_RETURN(const auto stored, store_.Read());
  if (stored->state == nullptr ||
      (stored->state->id == state()->id && stored->state->epoch < known_epoch))
    return repair_.PutBack(*stored, *this, report_.server.life, links_);
  repair_.StopWaiting();
  RETURN_IF_ERROR(Adopt(stored->state));
  const SharedState known = state();
  RETURN_IF_ERROR(servers_.Read());

  const SlotCopy::Verdict verdict = checkup_.Judge(report_, servers_.listed());
  const bool is_planner = servers_.IsPlanner(report_.server.life);
  std::pair inputs(known->epoch, is_planner ? servers_.Living(*known)
                                            : std::vector<Report>());
  const bool plans = is_planner && inputs != planned_;
  const auto edit = [&](ClusterState& state) {
    for (SlotCopy& copy : replication_.copies()) copy.Amend(verdict, state);
    if (plans) Plan(servers_.Living(state), state);
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const SharedState needed, Edited(*known, edit));
  if (needed != nullptr) return Change(edit);
  if (plans) planned_ = std::move(inputs);
  return absl::OkStatus();
}

}  // namespace sherwood
