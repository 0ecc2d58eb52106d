#include "server/durability/durability.h"

#include <spdlog/spdlog.h>

#include "core/sleep.h"
#include "core/status.h"

namespace sherwood {
namespace {

constexpr uint64_t kLeastLogLimitBytes = 256 << 20;
constexpr auto kLookEvery = std::chrono::milliseconds(50);
constexpr auto kLongestSettling = std::chrono::seconds(5);
constexpr auto kRetryAfter = std::chrono::seconds(10);

}  // namespace

absl::StatusOr<std::unique_ptr<Durability>> Durability::Open(
    FileSystem& files, const DurabilityOptions& options, Shard& shard) {
  std::unique_ptr<Durability> durability(new Durability(options, shard));
  if (options.data_dir.empty()) return durability;
  Durability* self = durability.get();
  ASSIGN_OR_RETURN(self->directory_,
                   DataDirectory::Open(files, options, shard));
  self->compactor_ =
      std::jthread(std::bind_front(&Durability::CompactWhenDue, self));
  if (options.mode == DurabilityMode::kFsync)
    self->committer_ =
        std::jthread(std::bind_front(&Durability::CommitInGroups, self));
  return durability;
}

void Durability::Commit(Committed committed) {
  // A write to the page cache costs less than handing it to another thread.
  if (!committer_.joinable()) return committed(Flush());
  const MutexLock lock(mutex_);
  waiting_.push_back(std::move(committed));
  some_waiting_.notify_one();
}

void Durability::Commit(const Shard::Written& written, Committed committed) {
  if (replication_ == nullptr) return Commit(std::move(committed));
  replication_->Announce();  // The copies work while the disk does.
  Commit([this, map_epoch = written.map_epoch, marks = written.applied,
          committed = std::move(committed)](const absl::Status& logged) {
    logged.ok() ? replication_->Commit(map_epoch, marks, committed)
                : committed(logged);
  });
}

absl::Status Durability::Settle(uint64_t map_epoch) const {
  RETURN_IF_ERROR(Flush());
  if (replication_ == nullptr) return absl::OkStatus();
  std::vector<SlotMark> ends;
  for (const uint32_t slot : shard_.own_slots())
    ends.push_back(
        {slot, shard_.slot(slot).Shared(
                   [](const SlotHistory& history) { return history.end(); })});
  const auto committed = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> result = committed->get_future();
  replication_->Announce();
  replication_->Commit(map_epoch, ends,
                       [committed](const absl::Status& status) {
                         committed->set_value(status);
                       });
  if (result.wait_for(kLongestSettling) == std::future_status::ready)
    return result.get();
  return absl::UnavailableError("another copy does not answer");
}

absl::Status Durability::Persist(const std::stop_token& stop) const {
  return directory_ ? directory_->Persist(stop) : absl::OkStatus();
}

std::optional<Durability::Health> Durability::health() const {
  if (!directory_) return std::nullopt;
  return Health{directory_->log_bytes(), log() ? LogLimitBytes() : 0,
                log() && log()->failing(), directory_->snapshot_bytes(),
                snapshot_failures_};
}

absl::Status Durability::Close() {
  compactor_ = {};
  committer_ = {};
  return directory_ ? directory_->Close() : absl::OkStatus();
}

void Durability::CommitInGroups(const std::stop_token& stop) {
  while (true) {
    std::vector<Committed> group;
    {
      MutexLock lock(mutex_);
      if (!some_waiting_.wait(lock, stop,
                              [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
                                return !waiting_.empty();
                              }))
        return;
      group.swap(waiting_);
    }
    const absl::Status status = Flush();
    for (const Committed& committed : group) committed(status);
  }
}

uint64_t Durability::LogLimitBytes() const {
  // So snapshots add half again to what the log writes.
  return options_.log_limit_bytes > 0
             ? options_.log_limit_bytes
             : std::max(kLeastLogLimitBytes, 2 * directory_->snapshot_bytes());
}

void Durability::CompactWhenDue(const std::stop_token& stop) {
  while (Sleep(stop, log() ? kLookEvery
                           : std::chrono::seconds(options_.snapshot_seconds))) {
    if (log()) log()->StartSync();
    if (log() && directory_->log_bytes() < LogLimitBytes()) continue;
    const absl::Status status = directory_->Compact(stop);
    if (status.ok() || stop.stop_requested()) continue;
    ++snapshot_failures_;
    spdlog::error("cannot write a snapshot: {}", std::string(status.message()));
    Sleep(stop, kRetryAfter);
  }
}

}  // namespace sherwood
