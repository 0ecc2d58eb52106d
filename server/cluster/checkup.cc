#include "server/cluster/checkup.h"

#include <algorithm>

#include "server/spill/slot_needs.h"

namespace sherwood {
namespace {

// Both are shorter than a link takes to fall silent, or a lease to lapse. So
// any contact this recent came after the trouble began. A draining server is
// the exception, since it is marked down as soon as it stops.
constexpr std::chrono::milliseconds kContactLasts{1000};
constexpr std::chrono::milliseconds kClientLasts{1500};

constexpr std::chrono::seconds kMeasureEvery{1};
constexpr std::chrono::seconds kFullDiskAfter{3};
constexpr size_t kSlotsMeasured = 16;

// Each change of a report is a write to etcd, so small ones are left out.
void Follow(uint64_t measured, uint64_t& reported) {
  const auto [less, more] = std::minmax(measured, reported);
  if (more - less > more / 32) reported = measured;
}

absl::Status ReadAColdRecord(Shard& shard) {
  for (const Catalog::Table& table : shard.catalog().List()) {
    const ColdTable& cold = table->rows->cold();
    for (const auto files = cold.files(); const auto& file : *files) {
      const uint32_t first = file->first();
      if (file->end() == first) continue;
      ColdReads reads;
      reads.WantRun(cold, file, first, first + 1);
      reads.Fetch();
      std::vector<const ColdRecord*> records;
      return reads.GetRun(cold, first, first + 1, records);
    }
  }
  return absl::OkStatus();
}

}  // namespace

void Checkup::Run(const std::list<Link>& links, Report& report) {
  CheckDisk(report);
  report.is_short_of_memory = context_.spiller.IsOutOfRoom();
  if (const auto now = SteadyClock::now(); now >= next_measure_) {
    next_measure_ = now + kMeasureEvery;
    MeasureRoom(report);
  }
  CheckLinks(links, report);
}

absl::Status Checkup::ProbeColdRows() {
  if (!context_.spiller.is_needed() || SteadyClock::now() < next_probe_)
    return absl::OkStatus();
  if (absl::Status read = ReadAColdRecord(context_.shard);
      absl::IsUnavailable(read))
    return read;
  next_probe_ = SteadyClock::now() + kMeasureEvery;
  return absl::OkStatus();
}

void Checkup::CheckLinks(const std::list<Link>& links, Report& report) {
  const auto now = SteadyClock::now();
  uint32_t contacts = 0;
  report.silent.clear();
  for (const Link& link : links) {
    if (link.is_silent()) report.silent.insert(link.peer().id);
    contacts += std::min(link.answered(), inbox_.LastCallOf(link.peer().life)) >
                now - kContactLasts;
  }
  const uint32_t standing =
      Report::StandingOf(contacts, last_client_.load() > now - kClientLasts);
  is_cut_off_ = standing == 0;
  report.standing = contacts == links.size() ? Report::kUntroubled : standing;
}

// While a snapshot is being written, room is on its way.
void Checkup::CheckDisk(Report& report) {
  const auto now = SteadyClock::now();
  const uint64_t activity = context_.durability.activity();
  if (std::exchange(disk_activity_, activity) != activity || !IsDiskFull())
    disk_had_room_ = now;
  report.disk_is_full = now > disk_had_room_ + kFullDiskAfter;
}

bool Checkup::IsDiskFull() const {
  return context_.durability.IsDiskFull() || context_.spiller.IsStuck();
}

void Checkup::MeasureRoom(Report& report) const {
  std::vector<uint32_t> slots = context_.shard.own_slots();
  slots.resize(std::min(slots.size(), kSlotsMeasured));
  const SlotNeeds needs(context_.shard, slots);
  const size_t count = std::max<size_t>(slots.size(), 1);
  Follow(needs.memory_bytes / count, report.slot_bytes);
  Follow(needs.spill_bytes / count, report.slot_spill_bytes);
  // A snapshot has only what is in memory.
  Follow(std::min(context_.durability.DiskForRows(), 2 * report.memory_bytes),
         report.disk_bytes);
  Follow(RoomToSpill(report), report.spill_bytes);
}

// Hot rows get about two thirds of the memory that its slots do not need.
uint64_t Checkup::RoomToSpill(const Report& report) const {
  if (!context_.spiller.is_needed()) return 0;
  Shard& shard = context_.shard;
  const uint64_t needed =
      std::min(report.slot_bytes * shard.assignment()->held_slots.size(),
               report.memory_bytes);
  const auto on_disk = static_cast<uint64_t>(
      ColdUsage::kMostLiveShare *
      static_cast<double>(shard.cold_store().Measure().limit_bytes));
  return on_disk + (report.memory_bytes - needed) / 3 * 2;
}

SlotCopy::Verdict Checkup::Judge(const Report& own,
                                 std::span<const Report> listed) const {
  SlotCopy::Verdict verdict = {is_cut_off_, own.silent};
  for (const Report& other : listed) {
    // The planner will make that one the primary.
    if (other.standing > own.standing) verdict.failing.erase(other.server.id);
    if (other.disk_is_full && !IsDiskFull())
      verdict.failing.insert(other.server.id);
  }
  return verdict;
}

}  // namespace sherwood
