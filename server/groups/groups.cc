#include "server/groups/groups.h"

#include <algorithm>

#include "base/sleep.h"

namespace sherwood {
namespace {

constexpr auto kTickEvery = std::chrono::milliseconds(20);

absl::Status Stopping() {
  return absl::UnavailableError("the server is stopping");
}

absl::Status Superseded(const Member& member) {
  return absl::AbortedError(absl::StrCat("a newer generation of group '",
                                         member.group, "' has formed"));
}

}  // namespace

Groups::Groups(Engine& engine, size_t bytes, size_t most_bytes)
    : engine_(engine),
      shard_(engine.shard()),
      bytes_(bytes),
      resources_(most_bytes, bytes / 2),
      timer_([this](const std::stop_token& stop) {
        while (Sleep(stop, kTickEvery))
          ForEach([](Barrier& barrier) { barrier.Tick(SteadyClock::now()); });
      }) {}

absl::StatusOr<Rendezvous::Answer> Groups::Join(Member member,
                                                uint64_t ticket) {
  Rendezvous::Answer answer = {member.generation};
  if (member.generation == 0) {
    ASSIGN_OR_RETURN(answer, rendezvous_.Join(member, ticket,
                                              std::max(shard_.now_us(),
                                                       last_generation_ + 1)));
    member.generation = answer.generation;
  }
  if (member.generation != 0)
    RETURN_IF_ERROR(With(member, [](Barrier&) { return absl::OkStatus(); }));
  return answer;
}

void Groups::Push(const Member& member, StepPiece piece,
                  const Barrier::Done& done) {
  const absl::Status status = With(member, [&](Barrier& barrier) {
    if (piece.step == 0) return Invalid("steps count from 1");
    barrier.Push(member.worker, std::move(piece), done);
    return absl::OkStatus();
  });
  if (!status.ok()) done(status);
}

absl::Status Groups::Leave(const Member& member, uint64_t last_step) {
  return With(member, [&](Barrier& barrier) {
    return barrier.Leave(member.worker, last_step);
  });
}

void Groups::Stop() {
  stopped_ = true;
  timer_ = {};
  ForEach([](Barrier& barrier) { barrier.Dismiss(Stopping()); });
}

std::vector<Barrier::State> Groups::List() {
  std::vector<Barrier::State> states;
  ForEach([&](const Barrier& barrier) { states.push_back(barrier.state()); });
  for (auto& [member, missing] : rendezvous_.Forming())
    states.push_back({.member = member, .missing = std::move(missing)});
  return states;
}

absl::Status Groups::With(const Member& member,
                          const std::function<absl::Status(Barrier&)>& body) {
  RETURN_IF_ERROR(member.Check());
  if (member.generation == 0)
    return Invalid("the worker has not joined its group");
  ASSIGN_OR_RETURN(const std::shared_ptr<Group> group, Open(member.group));
  const MutexLock lock(group->mutex);
  if (stopped_) return Stopping();
  std::unique_ptr<Barrier>& barrier = group->barrier;
  const uint64_t generation = barrier ? barrier->member().generation : 0;
  if (member.generation < generation) return Superseded(member);
  if (member.generation > generation) {
    if (barrier) barrier->Dismiss(Superseded(member));
    barrier = std::make_unique<Barrier>(engine_, resources_, member);
    last_generation_ = std::max<uint64_t>(last_generation_, member.generation);
  }
  RETURN_IF_ERROR(member.CheckAgreesWith(barrier->member()));
  return body(*barrier);
}

// At the limit this forgets the group that has been idle for longest, which the
// slots could bring back.
absl::StatusOr<std::shared_ptr<Groups::Group>> Groups::Open(
    const std::string& name) {
  const MutexLock lock(mutex_);
  if (groups_.size() >= kMaxGroups && !groups_.contains(name)) {
    const auto oldest = std::ranges::min_element(
        groups_, {}, [](const auto& entry) { return entry.second->opened; });
    const std::shared_ptr<Group>& group = oldest->second;
    const auto is_waiting = [&] {
      const MutexLock own(group->mutex);
      return group->barrier && group->barrier->is_waiting();
    };
    if (group.use_count() > 1 || is_waiting())
      return absl::UnavailableError("too many groups are at work");
    groups_.erase(oldest);
  }
  std::shared_ptr<Group>& group = groups_[name];
  if (group == nullptr) group = std::make_shared<Group>();
  group->opened = SteadyClock::now();
  return group;
}

void Groups::ForEach(const std::function<void(Barrier&)>& visit) {
  std::vector<std::shared_ptr<Group>> all;
  {
    const MutexLock lock(mutex_);
    for (const auto& [name, group] : groups_) all.push_back(group);
  }
  for (const std::shared_ptr<Group>& group : all) {
    const MutexLock lock(group->mutex);
    if (group->barrier && !group->barrier->all_left()) visit(*group->barrier);
  }
}

}  // namespace sherwood
