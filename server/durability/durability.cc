#include "server/durability/durability.h"

#include <spdlog/spdlog.h>

#include "base/sleep.h"
#include "base/status.h"

namespace sherwood {
namespace {

constexpr uint64_t kLeastLogLimitBytes = 256 << 20;
constexpr auto kLookEvery = std::chrono::milliseconds(50);
constexpr auto kSyncEvery = std::chrono::seconds(1);
constexpr auto kLongestWaitForCopies = std::chrono::seconds(5);
constexpr auto kRetryAfter = std::chrono::seconds(10);

}  // namespace

absl::StatusOr<std::unique_ptr<Durability>> Durability::Open(
    FileSystem& files, const DurabilityOptions& options, Engine& engine) {
  std::unique_ptr<Durability> durability(
      new Durability(options, engine.shard()));
  if (options.data_dir.empty()) return durability;
  Durability* self = durability.get();
  ASSIGN_OR_RETURN(self->directory_,
                   DataDirectory::Open(files, options, engine));
  self->log_limit_bytes_ = self->LogLimitBytes(UINT64_MAX / 2);
  if (self->log() != nullptr)
    self->syncer_ =
        std::jthread(std::bind_front(&Durability::SyncEverySecond, self));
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

void Durability::Commit(const Written& written, Committed committed) {
  if (replication_ == nullptr) return Commit(std::move(committed));
  replication_->Announce();  // The copies work while the disk does.
  Commit([this, map_epoch = written.map_epoch, marks = written.applied,
          committed = std::move(committed)](const absl::Status& logged) {
    logged.ok() ? replication_->Commit(map_epoch, marks, committed)
                : committed(logged);
  });
}

absl::Status Durability::AwaitCopies(uint64_t map_epoch) const {
  RETURN_IF_ERROR(Flush());
  if (replication_ == nullptr) return absl::OkStatus();
  std::vector<SlotMark> ends;
  for (const uint32_t slot : shard_.own_slots())
    ends.push_back({slot, shard_.slot(slot).end()});
  const auto committed = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> result = committed->get_future();
  replication_->Announce();
  replication_->Commit(map_epoch, ends,
                       [committed](const absl::Status& status) {
                         committed->set_value(status);
                       });
  if (result.wait_for(kLongestWaitForCopies) == std::future_status::ready)
    return result.get();
  return absl::UnavailableError("another copy does not answer");
}

absl::Status Durability::AwaitDisk(uint64_t bytes,
                                   const std::stop_token& stop) const {
  if (log() == nullptr) return absl::OkStatus();
  absl::Status room;
  uint64_t seen = activity();
  for (auto since = SteadyClock::now();
       SteadyClock::now() < since + 2 * kRetryAfter;) {
    room = directory_->room().Admit(bytes, /*removes_rows=*/false);
    if (room.ok() || !Sleep(stop, kLookEvery)) return absl::OkStatus();
    if (std::exchange(seen, activity()) != activity())
      since = SteadyClock::now();
  }
  return absl::ResourceExhaustedError(room.message());
}

absl::Status Durability::Persist(const std::stop_token& stop) const {
  return directory_ ? directory_->Persist(stop) : absl::OkStatus();
}

std::optional<Durability::Health> Durability::health() const {
  if (!directory_) return std::nullopt;
  return Health{directory_->log_bytes(), log() ? log_limit_bytes_.load() : 0,
                log() && log()->failing(), directory_->snapshot_bytes(),
                snapshot_failures_};
}

absl::Status Durability::Close() {
  compactor_ = {};
  syncer_ = {};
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

// Between syncs, the thread keeps the disk busy, so that a sync has little to
// wait for.
void Durability::SyncEverySecond(const std::stop_token& stop) {
  for (auto due = SteadyClock::now() + kSyncEvery; Sleep(stop, kLookEvery);) {
    log()->StartSync();
    if (SteadyClock::now() + kLookEvery < due) continue;
    due = SteadyClock::now() + kSyncEvery;
    log()->SyncBehind();
  }
}

uint64_t Durability::LogLimitBytes(uint64_t spare_bytes) const {
  // With this limit, snapshots add half again to what the log writes.
  const uint64_t usual =
      options_.log_limit_bytes > 0
          ? options_.log_limit_bytes
          : std::max(kLeastLogLimitBytes, 2 * directory_->snapshot_bytes());
  // The other half of its room is for while the snapshot is written.
  return std::min(usual, directory_->log_bytes() / 2 + spare_bytes / 2 + 1);
}

// A snapshot that took over half of the disk could never be replaced, however
// many rows were then erased. The log still has all the writes without it.
bool Durability::SnapshotFits(const DiskRoom::Measure& disk) const {
  const uint64_t needed = disk.wanted_bytes + DiskRoom::kMarginBytes / 2;
  const uint64_t own = directory_->snapshot_bytes() + directory_->log_bytes();
  return needed <= disk.free_bytes &&
         (log() == nullptr || needed <= disk.free_bytes / 2 + own / 2);
}

void Durability::CompactWhenDue(const std::stop_token& stop) {
  const std::chrono::seconds period(options_.snapshot_seconds);
  auto last = SteadyClock::now();
  bool fitted = true;
  while (Sleep(stop, kLookEvery)) {
    const DiskRoom::Measure disk = directory_->room().Look();
    log_limit_bytes_ = LogLimitBytes(disk.spare_bytes());
    const bool is_due =
        (log() ? directory_->log_bytes() >= log_limit_bytes_
               : SteadyClock::now() >= last + period) ||
        shard_.cold_store().usage().WantsSnapshot(disk.wanted_bytes);
    if (!directory_->room().TakeRefused() && !is_due) continue;
    // Dropping or shrinking a table may change this.
    const bool fits = SnapshotFits(disk);
    if (!std::exchange(fitted, fits) && !fits) continue;
    const absl::Status status =
        fits ? directory_->Compact(stop)
             : absl::ResourceExhaustedError(
                   "the data disk must have room for two");
    last = SteadyClock::now();
    if (status.ok() || stop.stop_requested()) continue;
    ++snapshot_failures_;
    spdlog::error("cannot write a snapshot: {}", std::string(status.message()));
    if (fits) Sleep(stop, kRetryAfter);
  }
}

}  // namespace sherwood
