#include "server/follower/follower.h"

#include <spdlog/spdlog.h>

#include "absl/strings/str_cat.h"

namespace sherwood {

Follower::Follower(FollowerOptions options, uint32_t shard, SlotMap slot_map)
    : options_(std::move(options)),
      shard_(shard),
      slot_map_(std::move(slot_map)),
      own_keys_(KeyRange::Of(
          slot_map_.slots(),
          [&](uint32_t slot) { return slot_map_.owners[slot] == shard; })),
      store_(slot_map_.slots()),
      model_(std::make_shared<const Model>()),
      standing_{SteadyClock::now()},
      progress_at_(standing_.fresh_at) {}

std::shared_ptr<const Model> Follower::model() const {
  const MutexLock lock(mutex_);
  return model_;
}

Follower::Standing Follower::standing() const {
  const MutexLock lock(mutex_);
  Standing standing = standing_;
  if (SteadyClock::now() > progress_at_ + std::chrono::seconds(10) &&
      standing.trouble.empty())
    standing.trouble =
        "reading " + options_.source() + " has made no progress for 10 s";
  return standing;
}

absl::Status Follower::CheckReady() const {
  if (model()->is_complete()) return absl::OkStatus();
  const std::string trouble = standing().trouble;
  return absl::UnavailableError(
      absl::StrCat("the follower has yet to load its tables",
                   trouble.empty() ? "" : ": ", trouble));
}

std::shared_ptr<ServedTable> Follower::NewTable(const TableConfig& config) {
  const Precision precision =
      options_.precision.value_or(PrecisionOf(config.dtype));
  return store_.NewTable({precision, config.dim}, config.layout);
}

void Follower::Publish(Model model) {
  auto shared = std::make_shared<const Model>(std::move(model));
  const MutexLock lock(mutex_);
  model_.swap(shared);  // The old one's rows are freed after the lock.
}

void Follower::NoteProgress() {
  const MutexLock lock(mutex_);
  progress_at_ = SteadyClock::now();
}

void Follower::Report(Standing standing) {
  NoteProgress();
  if (standing.trouble != this->standing().trouble) {
    if (standing.trouble.empty()) {
      spdlog::info("following again");
    } else {
      spdlog::warn("cannot follow: {}", standing.trouble);
    }
  }
  const MutexLock lock(mutex_);
  standing_ = std::move(standing);
}

}  // namespace sherwood
