#include "server/checkpoints/schedule.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ctime>
#include <ranges>

#include "base/random_id.h"
#include "base/sleep.h"

namespace sherwood {
namespace {

constexpr const char* kScheduledName = "scheduled-%Y%m%dT%H%M%SZ";
constexpr std::chrono::milliseconds kShortestLook{100};
constexpr std::chrono::milliseconds kLongestLook{10'000};
// Shard 0's clock may be this far ahead of another server's.
constexpr uint64_t kSkewSeconds = 60;
// A restart may take a table's clock back a little.
constexpr uint64_t kClockSlackTicks = uint64_t{60} * kTicksPerSecond;

// The names sort by time.
std::string ScheduledNameAt(uint64_t seconds) {
  const auto time = static_cast<std::time_t>(seconds);
  std::tm parts = {};
  char name[64] = {};
  std::strftime(name, sizeof(name), kScheduledName, gmtime_r(&time, &parts));
  return name;
}

bool IsScheduledName(const std::string& name) {
  std::tm parts = {};
  return strptime(name.c_str(), kScheduledName, &parts) != nullptr &&
         name == ScheduledNameAt(timegm(&parts));
}

// Shard 0 chose the tables by itself, a moment ago. If it has lost some, its
// checkpoints must not push out those that have them.
absl::Status CheckHasTablesOf(Shard& shard, const SavePlan& plan) {
  for (const Catalog::Table& table : shard.catalog().List()) {
    const TableRecord& record = table->record;
    const auto planned =
        std::ranges::find(plan.tables, record.id, &SavePlan::Table::id);
    const bool fits = planned != plan.tables.end()
                          ? planned->restore_id == record.origin.restore_id
                          : record.is_draft || shard.Usage(*table).rows == 0;
    if (fits) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("table '", record.config.name,
                     "' is not here as it is on shard 0; if this goes on, run "
                     "`sherwood tables`, which finishes a change that was cut "
                     "short, and shows lost rows"));
  }
  return absl::OkStatus();
}

// Whether `earlier` has over twice the rows of `later`, or a table that has
// been trained longer. That happens after a cluster has lost its rows and a
// trainer has begun afresh.
bool HoldsMore(const Manifest& earlier, const Manifest& later) {
  const auto rows_of = [](const Manifest& manifest) {
    uint64_t rows = 0;
    for (const Manifest::Table& table : manifest.tables)
      rows += table.usage.rows;
    return rows;
  };
  const auto ticks_of = [](const Manifest::Table& table) {
    return std::ranges::max(table.clocks, {}, &TableTime::ticks).ticks;
  };
  return rows_of(earlier) > 2 * rows_of(later) ||
         std::ranges::any_of(earlier.tables, [&](const Manifest::Table& table) {
           const std::optional<uint32_t> tag = later.TagOf(table.config.name);
           return tag && ticks_of(table) >
                             ticks_of(later.tables[*tag]) + kClockSlackTicks;
         });
}

}  // namespace

Schedule::Schedule(Checkpoints& checkpoints, uint32_t period_seconds,
                   uint32_t kept)
    : checkpoints_(checkpoints),
      period_(period_seconds),
      kept_(kept),
      first_period_(Now() / period_),
      thread_(std::bind_front(&Schedule::Run, this)) {}

void Schedule::Run(const std::stop_token& stop) {
  for (std::chrono::milliseconds pause{}; Sleep(stop, pause);) {
    const uint64_t now = Now();
    const absl::Status status = Step(now);
    // Each look is a request to the store, so they thin out as a period goes
    // on.
    const uint64_t into = now % period_;
    pause = std::clamp(
        std::chrono::milliseconds(100 * std::min(into, period_ - into)),
        kShortestLook, kLongestLook);
    if (saved_period_ == now / period_) pause = kShortestLook;
    if (status.ok()) continue;
    spdlog::error("the scheduled save has failed, and will be tried again: {}",
                  std::string(status.message()));
    failures_ = std::min(failures_ + 1, 8U);
    pause =
        std::chrono::seconds(checkpoints_.shard.index() == 0
                                 ? std::min<uint64_t>(period_, 1 << failures_)
                                 : 2);
  }
}

absl::Status Schedule::Step(uint64_t now) {
  if (led_) {
    const CheckpointRef checkpoint = led_->checkpoint;
    absl::Status status = Await(*led_);
    if (status.ok()) return status;
    led_.reset();
    checkpoints_.saver.Cancel(checkpoint).IgnoreError();
    return status;
  }
  const uint64_t period = now / period_;
  const uint32_t index = checkpoints_.shard.index();
  if (period == saved_period_ || index == SlotAssignment::kNoIndex ||
      (index == 0 && period == first_period_) ||
      checkpoints_.saver.IsSchedulePutOff())
    return absl::OkStatus();
  ASSIGN_OR_RETURN(std::vector<std::string> names,
                   checkpoints_.directory.store().Folders());
  std::erase_if(names, [latest = ScheduledNameAt(now + kSkewSeconds)](
                           const std::string& name) {
    return !IsScheduledName(name) || name > latest;
  });
  if (!names.empty() && names.back() >= ScheduledNameAt(period * period_) &&
      checkpoints_.directory.Read(names.back()).ok()) {
    saved_period_ = period;
    return absl::OkStatus();
  }
  if (index == 0) return Lead(now);
  return names.empty() ? absl::OkStatus() : Join(names.back());
}

absl::Status Schedule::Lead(uint64_t now) {
  SavePlan plan = {{ScheduledNameAt(now), RandomId()}};
  plan.is_scheduled = true;
  plan.map_epoch = checkpoints_.shard.assignment()->map.epoch;
  for (const Catalog::Table& table : checkpoints_.shard.catalog().List()) {
    const TableRecord& record = table->record;
    if (record.is_draft) continue;
    if (record.ready) {
      plan.tables.push_back({record.id, {}, record.origin.restore_id});
    } else if (record.origin.checkpoint.id != 0) {
      return absl::FailedPreconditionError(
          absl::StrCat("table '", record.config.name, "' is being restored"));
    }
  }
  if (plan.tables.empty()) return absl::OkStatus();
  const absl::Status begun = checkpoints_.saver.Begin(plan).status();
  if (begun.ok()) {
    led_ = {plan.checkpoint, SteadyClock::now()};
  } else {
    checkpoints_.saver.Cancel(plan.checkpoint).IgnoreError();
  }
  return begun;
}

absl::Status Schedule::Await(Led& led) {
  ASSIGN_OR_RETURN(const TaskProgress own,
                   checkpoints_.saver.Poll(led.checkpoint));
  if (!own.finished) return absl::OkStatus();
  const CheckpointDirectory& directory = checkpoints_.directory;
  const bool is_open =
      !absl::IsNotFound(directory.ReadNote(led.checkpoint).status());
  const auto now = SteadyClock::now();
  // The wait grows with each failure, in case a server is merely slow.
  if (!led.deadline)
    led.deadline =
        now + (2 * kLongestLook + 3 * (now - led.began)) * (1 + failures_);
  const absl::Status published = directory.Publish(led.checkpoint).status();
  if (!published.ok() && !is_open)
    return absl::AbortedError(
        "another server has given it up, and its log says why");
  if (absl::IsNotFound(published) && now < *led.deadline)
    return absl::OkStatus();
  if (absl::IsNotFound(published))
    return Within(
        "a server has not written its part: is it up, with the same "
        "--checkpoint-seconds?",
        published);
  RETURN_IF_ERROR(published);
  const std::string name = led.checkpoint.name;
  led_.reset();
  spdlog::info("saved checkpoint '{}'", name);
  failures_ = 0;
  if (const absl::Status pruned = Prune(name); !pruned.ok())
    spdlog::warn("an old scheduled checkpoint stays for now: {}",
                 std::string(pruned.message()));
  return absl::OkStatus();
}

absl::Status Schedule::Join(const std::string& name) {
  const CheckpointDirectory& directory = checkpoints_.directory;
  ASSIGN_OR_RETURN(const uint64_t id, directory.Begun(name));
  if (id == 0 || id == joined_.id) return absl::OkStatus();
  const CheckpointRef checkpoint = {name, id};
  const absl::StatusOr<VersionedBytes> note = directory.ReadNote(checkpoint);
  if (absl::IsNotFound(note.status())) return absl::OkStatus();
  RETURN_IF_ERROR(note.status());
  const SavePlan plan = SavePlan::FromNote(checkpoint, *note);
  if (!plan.is_scheduled) return absl::OkStatus();
  // This server may have written its part, and then restarted.
  absl::Status written =
      directory.OpenPart({checkpoint, checkpoints_.shard.index()}).status();
  if (!absl::IsNotFound(written)) return written;
  // Shard 0 has given up the last save, if that is still running here.
  if (joined_.id != 0) checkpoints_.saver.Cancel(joined_).IgnoreError();
  if (absl::Status fits = CheckHasTablesOf(checkpoints_.shard, plan);
      !fits.ok()) {
    directory.Discard(checkpoint).IgnoreError();
    return fits;
  }
  RETURN_IF_ERROR(checkpoints_.saver.Begin(plan).status());
  joined_ = checkpoint;
  return absl::OkStatus();
}

absl::Status Schedule::Prune(const std::string& newest) {
  const CheckpointDirectory& directory = checkpoints_.directory;
  ASSIGN_OR_RETURN(const std::vector<std::string> names,
                   directory.store().Folders());
  absl::Status status;
  std::vector<Manifest> kept;
  std::set<CheckpointRef> sound;
  for (const std::string& name : std::views::reverse(names)) {
    if (!IsScheduledName(name) || name > newest) continue;
    const absl::StatusOr<Manifest> manifest = directory.Read(name);
    const auto holds_more = [&](const Manifest& later) {
      return HoldsMore(*manifest, later);
    };
    if (manifest.ok() &&
        (kept.size() < kept_ || std::ranges::all_of(kept, holds_more))) {
      const absl::Status whole =
          directory.CheckChain({name, manifest->id}, sound);
      if (whole.ok()) kept.push_back(*manifest);
      if (!absl::IsDataLoss(whole)) continue;
    }
    // What is incomplete goes too, but not what merely cannot be read now.
    if (manifest.ok() || absl::IsDataLoss(manifest.status()))
      status.Update(checkpoints_.Delete(name));
  }
  return status;
}

}  // namespace sherwood
