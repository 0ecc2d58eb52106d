#include "server/cluster/janitor.h"

#include "base/sleep.h"

namespace sherwood {
namespace {

constexpr std::chrono::milliseconds kTidyEvery{50};

}  // namespace

Janitor::Janitor(LinkContext& context, const ServerFiles& files)
    : context_(context),
      files_(files),
      thread_(std::bind_front(&Janitor::Run, this)) {}

void Janitor::Run(const std::stop_token& stop) {
  while (Sleep(stop, kTidyEvery)) {
    if (!KeepState()) continue;
    for (SlotCopy& copy : context_.replication.copies()) {
      // The state on the disk must never vouch for a copy that has been wiped.
      if (stop.stop_requested() || !copy.NeedsWipe() || !KeepState()) continue;
      context_.durability.BetweenSnapshots([&] { copy.Wipe(); });
      context_.host.WantChange();
    }
  }
  KeepState();
}

// A disk that fails this fails the log too, which says so.
bool Janitor::KeepState() {
  const SharedState state = context_.host.state();
  if (state->epoch != kept_epoch_ && files_.WriteState(*state).ok())
    kept_epoch_ = state->epoch;
  return state->epoch == kept_epoch_;
}

}  // namespace sherwood
