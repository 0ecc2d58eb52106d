#include "server/follower/checkpoint_source.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/sleep.h"
#include "base/status.h"
#include "os/location.h"
#include "server/follower/checkpoint_load.h"

namespace sherwood {
namespace {

// Each look at S3 is paid for, so those are this many periods apart.
constexpr int kPeriodsOnS3 = 3;

// The checkpoints that could not be loaded. Any cause may pass, even a missing
// file while a copy is under way, so all are forgotten after a pause. The pause
// grows, and is long compared with the time that the failures took.
class FailedLoads {
 public:
  explicit FailedLoads(SteadyClock::duration period) : period_(period) {}

  absl::Status Of(const CheckpointRef& checkpoint) const {
    const auto found = failures_.find(checkpoint);
    return found != failures_.end() ? found->second : absl::OkStatus();
  }

  void Add(const CheckpointRef& checkpoint, absl::Status failure,
           SteadyClock::duration took) {
    if (failures_.empty()) {
      pause_ = std::clamp(2 * pause_, period_, 60 * period_);
      retry_at_ = SteadyClock::now() + pause_;
    }
    // A store that is away has already been waited for.
    retry_at_ += absl::IsFailedPrecondition(failure)
                     ? took
                     : took + std::min(10 * took, 600 * period_);
    failures_[checkpoint] = std::move(failure);
  }

  void ForgetIfDue() {
    if (SteadyClock::now() >= retry_at_) failures_.clear();
  }
  void ResetPause() { pause_ = {}; }

 private:
  const SteadyClock::duration period_;
  std::map<CheckpointRef, absl::Status> failures_;
  SteadyClock::duration pause_{};
  SteadyClock::time_point retry_at_;
};

class CheckpointSource {
 public:
  CheckpointSource(Follower& follower, const CheckpointDirectory& directory,
                   std::stop_token stop, SteadyClock::duration period)
      : follower_(follower),
        directory_(directory),
        stop_(std::move(stop)),
        period_(period *
                (IsOnS3(directory.store().location()) ? kPeriodsOnS3 : 1)),
        list_(directory),
        failed_(period),
        standing_(follower.standing()) {}

  void Run() {
    do {
      looked_at_ = SteadyClock::now();
      absl::Status status = CatchUp();
      status.Update(MergeOverlays());
      if (stop_.stop_requested()) return;
      if (status.ok()) failed_.ResetPause();
      // Nothing that befalls the directory makes a server's own pin stale.
      if (status.ok() || (has_own_pin() && standing_.is_pinned))
        standing_.fresh_at = looked_at_;
      standing_.trouble = std::string(status.message());
      follower_.Report(standing_);
      follower_.store().CloseHoles();
    } while (Sleep(stop_, period_));
  }

 private:
  using Choices = std::vector<ListedCheckpoint>;

  bool has_own_pin() const { return !follower_.options().pin.empty(); }

  // Loads what should be served, and returns why it could not.
  absl::Status CatchUp() {
    failed_.ForgetIfDue();
    if (!has_own_pin()) RETURN_IF_ERROR(list_.Refresh());
    ASSIGN_OR_RETURN(const ListedCheckpoint pinned, ReadPinned());
    std::vector<const ListedCheckpoint*> candidates = list_.NewestFirst();
    if (pinned.ref.id != 0) candidates.insert(candidates.begin(), &pinned);
    absl::Status trouble;
    if (pinned.ref.id == 0) trouble = list_.CheckKnowsNewest();
    while (!candidates.empty() && !stop_.stop_requested()) {
      const absl::StatusOr<Choices> choices =
          ChooseTables(candidates, follower_.options().tables);
      if (!choices.ok()) return trouble.ok() ? choices.status() : trouble;
      if (!trouble.ok() && GoesBack(*choices, pinned.ref)) return trouble;
      const CheckpointRef bad = Serve(*choices, pinned.ref, trouble);
      if (bad.id == 0 || bad == pinned.ref) return trouble;
      // No older checkpoint would do better if the whole store is away.
      if (absl::IsFailedPrecondition(failed_.Of(bad)))
        RETURN_IF_ERROR(directory_.Pinned().status());
      std::erase_if(candidates, [&](const ListedCheckpoint* candidate) {
        return candidate->ref == bad;
      });
    }
    trouble.Update(absl::NotFoundError("there is no checkpoint in " +
                                       directory_.store().location()));
    return trouble;
  }

  // The result's id is 0 if no checkpoint is pinned.
  absl::StatusOr<ListedCheckpoint> ReadPinned() const {
    CheckpointRef pin = {directory_.RealName(follower_.options().pin)};
    if (!has_own_pin()) {
      ASSIGN_OR_RETURN(pin, directory_.Pinned());
      if (pin.id == 0) return ListedCheckpoint();
      for (const ListedCheckpoint* listed : list_.NewestFirst()) {
        if (listed->ref == pin) return *listed;
      }
    }
    const absl::StatusOr<Manifest> manifest =
        has_own_pin() ? directory_.Read(pin.name) : directory_.Read(pin);
    RETURN_IF_ERROR(Within("it is pinned", manifest.status()));
    return ListedCheckpoint::Of(pin.name, *manifest);
  }

  // Whether the choices are older than what is in service, although no pin asks
  // for that.
  bool GoesBack(const Choices& choices, const CheckpointRef& pin) const {
    if (pin.id == 0 && choices[0].time_us < time_us_) return true;
    for (const ListedCheckpoint& choice : choices) {
      for (const std::string& name : choice.tables) {
        const auto old = served_.find(name);
        if (choice.ref != pin && old != served_.end() &&
            choice.time_us < old->second.time_us)
          return true;
      }
    }
    return false;
  }

  // Puts all the choices in service. If one cannot be loaded, it changes
  // nothing, updates `trouble` and returns that one.
  CheckpointRef Serve(const Choices& choices, const CheckpointRef& pin,
                      absl::Status& trouble) {
    const auto fail = [&](const CheckpointRef& bad) {
      trouble.Update(failed_.Of(bad));
      return bad;
    };
    LoadedTables next;
    Choices missing = choices;
    for (ListedCheckpoint& choice : missing) {
      std::erase_if(choice.tables, [&](const std::string& name) {
        const auto old = served_.find(name);
        return old != served_.end() && old->second.from.id == choice.ref.id &&
               next.insert(*old).second;
      });
      if (!choice.tables.empty() && !failed_.Of(choice.ref).ok())
        return fail(choice.ref);
    }
    const size_t kept = next.size();
    for (const ListedCheckpoint& choice : missing) {
      if (!choice.tables.empty() && !Load(choice, next))
        return fail(choice.ref);
    }
    const bool is_new = standing_.checkpoint.empty() || kept < next.size() ||
                        kept < served_.size();
    time_us_ = choices[0].time_us;
    standing_.version = time_us_ / 1'000'000;
    standing_.checkpoint = choices[0].ref.name;
    standing_.is_pinned = choices[0].ref == pin;
    if (!is_new) return {};
    spdlog::info("serving checkpoint '{}'", standing_.checkpoint);
    served_ = std::move(next);
    standing_.trouble = std::string(trouble.message());
    if (trouble.ok()) standing_.fresh_at = looked_at_;
    Publish();
    return {};
  }

  bool Load(const ListedCheckpoint& choice, LoadedTables& next) {
    const auto began = SteadyClock::now();
    auto loaded = LoadTables(follower_, directory_, choice, served_, stop_);
    if (loaded.ok()) {
      next.merge(*loaded);
      return true;
    }
    const std::string context =
        "cannot load checkpoint '" + choice.ref.name + "'";
    failed_.Add(choice.ref, Within(context, loaded.status()),
                SteadyClock::now() - began);
    return false;
  }

  // Returns once no call reads the old model. So an overlay's base is free to
  // change, and it is never a call's thread that frees a table.
  void Publish() {
    Model model;
    for (const auto& [name, table] : served_)
      model.Add(table.record, table.rows, table.from.id);
    model.Complete();
    const std::shared_ptr<const Model> old = follower_.model();
    follower_.Publish(std::move(model));
    follower_.Report(standing_);
    while (old.use_count() > 1 && Sleep(stop_, std::chrono::milliseconds(1)))
      continue;
  }

  // An overlay that there is no memory to merge stays in service.
  absl::Status MergeOverlays() {
    absl::Status status;
    bool has_merged = false;
    for (auto& [name, table] : served_) {
      if (!table.rows->base()) continue;
      const absl::Status merged = Merge(*table.rows);
      status.Update(
          Within("cannot merge an increment of table '" + name + "'", merged));
      if (merged.ok()) table.rows = std::shared_ptr(table.rows->base());
      has_merged |= merged.ok();
    }
    if (has_merged) Publish();
    return status;
  }

  absl::Status Merge(ServedTable& overlay) const {
    for (uint32_t slot = 0; slot < follower_.store().slots(); ++slot) {
      if (stop_.stop_requested()) return absl::CancelledError();
      RETURN_IF_ERROR(overlay.MergeIntoBase(slot));
      follower_.NoteProgress();
    }
    return absl::OkStatus();
  }

  Follower& follower_;
  const CheckpointDirectory& directory_;
  const std::stop_token stop_;
  const SteadyClock::duration period_;
  CheckpointList list_;
  FailedLoads failed_;
  SteadyClock::time_point looked_at_;

  LoadedTables served_;
  uint64_t time_us_ = 0;  // When the checkpoint in `standing_` was saved.
  Follower::Standing standing_;
};

}  // namespace

void FollowCheckpoints(Follower& follower, const CheckpointDirectory& directory,
                       const std::stop_token& stop,
                       SteadyClock::duration period) {
  const std::stop_callback interrupt(stop,
                                     [&] { directory.store().Interrupt(); });
  CheckpointSource(follower, directory, stop, period).Run();
}

}  // namespace sherwood
