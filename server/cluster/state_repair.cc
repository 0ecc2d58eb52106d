#include "server/cluster/state_repair.h"

#include <spdlog/spdlog.h>

#include "absl/strings/str_join.h"
#include "base/status.h"

namespace sherwood {
namespace {

// This is more than any server can have got ahead by, while etcd was losing its
// data.
constexpr uint64_t kEpochsSkipped = 1000;

}  // namespace

absl::Status StateRepair::PutBack(const StateStore::Version& stored,
                                  const StateKeeper& own, uint64_t own_life,
                                  const std::list<Link>& links) {
  ClusterState last;
  {
    const MutexLock lock(mutex_);
    // With a later state, etcd has lost it again, and old answers do not count.
    const uint64_t epoch = own.state()->epoch;
    if (!wait_ || wait_->epoch != epoch)
      wait_ = Wait{SteadyClock::now(), epoch};
    std::set<uint64_t> answered = {own_life};
    for (const Link& link : links) {
      if (link.answered() > wait_->since) answered.insert(link.peer().life);
    }
    last = *own.state();
    wait_->awaited.clear();
    for (const ClusterState::Server& server : last.servers) {
      if (server.up && !answered.contains(server.life) &&
          !wait_->given_up.contains(server.address))
        wait_->awaited.insert(server.address);
    }
    if (!wait_->awaited.empty())
      return absl::UnavailableError(absl::StrCat(
          "etcd has lost the cluster's state, which is put back once ",
          absl::StrJoin(wait_->awaited, " and "),
          " answers. If that has stopped, run `sherwood abandon ",
          *wait_->awaited.begin(), "`"));
  }
  last.epoch += kEpochsSkipped;
  ASSIGN_OR_RETURN(
      const bool won,
      store_.Replace(stored, std::make_shared<const ClusterState>(last)));
  if (won) spdlog::warn("etcd had lost the cluster's state, and has it back");
  return absl::OkStatus();
}

void StateRepair::StopWaiting() {
  const MutexLock lock(mutex_);
  wait_.reset();
}

bool StateRepair::is_waiting() const {
  const MutexLock lock(mutex_);
  return wait_.has_value();
}

bool StateRepair::DoWithout(const std::string& address) {
  const MutexLock lock(mutex_);
  if (!wait_ || !wait_->awaited.contains(address)) return false;
  wait_->given_up.insert(address);
  return true;
}

}  // namespace sherwood
