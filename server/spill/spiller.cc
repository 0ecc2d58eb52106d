#include "server/spill/spiller.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/saturating.h"
#include "base/status.h"
#include "server/spill/spill_counts.h"

namespace sherwood {
namespace {

constexpr auto kLookAtMemoryEvery = std::chrono::milliseconds(100);

}  // namespace

void Spiller::Start() {
  Look();
  const MutexLock lock(mutex_);
  is_running_ = true;
  thread_ = std::jthread(std::bind_front(&Spiller::Run, this));
}

void Spiller::Stop() {
  thread_ = {};
  const MutexLock lock(mutex_);
  is_running_ = false;
  round_ended_.NotifyAll();
}

absl::Status Spiller::MakeRoom(size_t bytes) {
  const RowMemory& memory = shard_.memory();
  const SpillMarks marks(memory);
  bytes = std::min(bytes, marks.wait / 4);
  // A small write does not pass a large one that waits.
  const size_t lowest = lowest_ceiling_;
  if (memory.committed_bytes() <= std::min(marks.start - bytes, lowest))
    return absl::OkStatus();
  return Await(std::min(marks.wait - bytes, lowest));
}

absl::Status Spiller::TryMakeRoom(size_t bytes) {
  RETURN_IF_ERROR(trouble());
  return MakeRoom(bytes);
}

bool Spiller::SpillDownTo(size_t ceiling) {
  const size_t committed = shard_.memory().committed_bytes();
  if (committed <= ceiling) return true;
  return !is_disk_full_ &&
         hot_bytes_ >=
             SpillMarks(shard_.memory()).floor + (committed - ceiling) &&
         trouble().ok() && Await(ceiling).ok();
}

size_t Spiller::CeilingForOthers() const {
  const RowMemory& memory = shard_.memory();
  const size_t soft = memory.limits().soft_bytes;
  const size_t ceiling = SaturatingSub(soft, unmet_floor_bytes_);
  return is_disk_full_ ? std::min(ceiling, SpillMarks(memory).refill) : ceiling;
}

bool Spiller::IsFullFor(const Catalog::Entry& table) const {
  return is_full() || shard_.memory().is_short_elsewhere() || IsStranded(table);
}

// Whether the table no longer has `spill`, and its rows would not all fit
// memory.
bool Spiller::IsStranded(const Catalog::Entry& table) const {
  const RowMemory& memory = shard_.memory();
  if (table.record.config.spill) return false;
  const ColdTable& cold = table.rows->cold();
  return memory.committed_bytes() + cold.counters().rows * cold.record_bytes() >
         SpillMarks(memory).refill;
}

// Other processes may stop the files from growing, but cannot make them shrink.
bool Spiller::IsNearlyFull() const {
  const ColdStore& store = shard_.cold_store();
  return is_needed() && (store.usage().FullnessOf(store.limit_bytes()) >
                             ColdUsage::kNearlyFull ||
                         IndexFullness(shard_) > ColdUsage::kNearlyFull);
}

bool Spiller::IsOutOfRoom() const {
  const RowMemory& memory = shard_.memory();
  if (!is_needed()) return memory.is_short_here();
  const SpillMarks marks(memory);
  return is_full() || (hot_bytes_ < marks.floor &&
                       (memory.is_short_here() ||
                        memory.committed_bytes() + unmet_floor_bytes_ >
                            memory.limits().soft_bytes));
}

bool Spiller::IsStuck() const {
  return is_needed() && IsBehind() && !trouble().ok();
}

absl::Status Spiller::trouble() const {
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckNotHung());
  return absl::IsUnavailable(outcome_) ? outcome_ : absl::OkStatus();
}

Spiller::Census Spiller::TakeCensus() const {
  Census census;
  for (const Catalog::Table& table : shard_.catalog().List()) {
    if (!Spills(shard_, *table)) continue;
    const StoredTable& rows = *table->rows;
    const size_t kept = UnspillableBytes(rows);
    const size_t used = rows.account(kRows).used_bytes();
    census.any_spills = true;
    census.any_is_stranded |= IsStranded(*table);
    census.index_bytes += rows.cold().counters().index_bytes;
    census.hot_bytes += SaturatingSub(used, kept);
    if (used > kept) census.tables.push_back(table);
  }
  return census;
}

std::vector<Catalog::Table> Spiller::Look() {
  Census census = TakeCensus();
  const SpillMarks marks(shard_.memory());
  is_needed_.Set(census.any_spills);
  hot_bytes_ = census.hot_bytes;
  unmet_floor_bytes_ =
      census.index_bytes > 0 ? SaturatingSub(marks.floor, census.hot_bytes) : 0;

  const ColdUsage usage =
      census.any_spills ? shard_.cold_store().Measure() : ColdUsage();
  const bool is_disk_full =
      census.any_spills && usage.FullnessOf(usage.limit_bytes) >= 1;
  const bool is_full = is_disk_full || census.index_bytes >= marks.most_index;
  is_full_.Set(is_full);
  is_disk_full_.Set(is_disk_full);
  // With hot rows at their floor, other tables get only what lies above the
  // mark where spilling starts.
  const RowMemory& memory = shard_.memory();
  crowds_out_others_.Set(
      census.any_is_stranded ||
      (unmet_floor_bytes_ >= memory.limits().margin_bytes() &&
       memory.committed_bytes() > marks.refill));
  if (const auto now = SteadyClock::now(); is_full && now >= next_warning_) {
    next_warning_ = now + std::chrono::hours(1);
    spdlog::warn(
        "tables that spill are full, with {} MiB of cold rows on a disk that "
        "has {} MiB for their files, and {} MiB of indexes in memory: those "
        "with an eviction policy evict, and others turn new keys away",
        usage.live_bytes >> 20, usage.limit_bytes >> 20,
        census.index_bytes >> 20);
  }
  return std::move(census.tables);
}

void Spiller::Run(const std::stop_token& stop) {
  const RowMemory& memory = shard_.memory();
  MutexLock lock(mutex_);
  while (!stop.stop_requested()) {
    is_wanted_ = false;
    const size_t ceiling =
        std::min<size_t>(SpillMarks(memory).start, lowest_ceiling_);
    ++begun_rounds_;
    begun_at_ = SteadyClock::now();
    lock.unlock();
    const bool is_over = memory.committed_bytes() > ceiling;
    absl::Status outcome;
    if (const std::vector<Catalog::Table> tables = Look(); is_over)
      outcome = tables.empty() ? NothingToSpill() : rounds_.Run(tables, stop);
    lock.lock();
    if (absl::IsUnavailable(outcome) && !absl::IsUnavailable(outcome_) &&
        !stop.stop_requested())
      spdlog::error(std::string(outcome.message()));
    outcome_ = outcome;
    ++ended_rounds_;
    round_ended_.NotifyAll();
    if (!is_over || !outcome.ok())
      wanted_.WaitUntil(lock, SteadyClock::now() + kLookAtMemoryEvery, stop,
                        [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
                          return is_wanted_;
                        });
  }
}

// A caller gives up only after a round that began with its ceiling known.
absl::Status Spiller::Await(size_t ceiling) {
  MutexLock lock(mutex_);
  const auto own = ceilings_.insert(ceiling);
  lowest_ceiling_ = *ceilings_.begin();
  const uint64_t before = begun_rounds_;
  absl::Status status;
  while (status.ok()) {
    if (!std::exchange(is_wanted_, true)) wanted_.NotifyOne();
    if (shard_.memory().committed_bytes() <= ceiling) break;
    status = is_running_ ? CheckNotHung() : NothingToSpill();
    if (ended_rounds_ > before) status.Update(outcome_);
    if (status.ok())
      round_ended_.WaitUntil(lock, SteadyClock::now() + kLookAtMemoryEvery);
  }
  ceilings_.erase(own);
  lowest_ceiling_ = *ceilings_.begin();
  return status;
}

absl::Status Spiller::CheckNotHung() const {
  if (begun_rounds_ == ended_rounds_ ||
      SteadyClock::now() < begun_at_ + kDiskPatience)
    return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "rows cannot be spilled: the disk of ", shard_.cold_store().path(),
      " has not answered for ", kDiskPatience.count(), " s"));
}

}  // namespace sherwood
