#include "server/durability/disk_room.h"

#include "absl/strings/str_cat.h"
#include "base/saturating.h"
#include "storage/checkpoint/rows_file.h"

namespace sherwood {
namespace {

// A request may make this many times its size in records, and in new rows.
constexpr uint64_t kMostGrowth = 8;
// Others may be filling the disk too.
constexpr uint64_t kMostAllowanceBytes = 64 << 20;

}  // namespace

DiskRoom::Measure DiskRoom::Look() const {
  // The numbers are read in this order, so that a snapshot's progress can only
  // hide room.
  const uint64_t written = written_bytes_;
  const uint64_t snapshot = SnapshotBytes();
  return {files_.FreeBytes(path_), SaturatingSub(snapshot, written)};
}

absl::Status DiskRoom::Admit(uint64_t bytes, bool removes_rows) {
  if (const auto taken = static_cast<int64_t>(bytes);
      allowance_bytes_.fetch_sub(taken) > taken)
    return absl::OkStatus();
  Measure measure = Look();
  const uint64_t spare = measure.spare_bytes();
  allowance_bytes_ = static_cast<int64_t>(
      std::min(spare / kMostGrowth, kMostAllowanceBytes) - bytes);
  if (spare > 2 * bytes) return absl::OkStatus();
  refused_.Set();
  lacked_bytes_ = std::max<uint64_t>(lacked_bytes_, 2 * bytes + 1);
  if (removes_rows && measure.free_bytes > kMarginBytes + 2 * bytes)
    return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "the data disk is full: ", path_, " has ", measure.free_bytes >> 20,
      " MiB free, and the next snapshot needs ",
      (measure.wanted_bytes >> 20) + 1,
      " MiB. There must be room for two. If that lasts, make room there, or "
      "shrink or drop a table"));
}

bool DiskRoom::IsFull() {
  if (lacked_bytes_ > 0 && Look().spare_bytes() >= lacked_bytes_)
    lacked_bytes_ = 0;
  return lacked_bytes_ > 0;
}

uint64_t DiskRoom::SnapshotBytes() const {
  const std::vector<uint32_t>& slots = shard_.stored().own_slots;
  uint64_t bytes = 0;
  for (const Catalog::Table& table : shard_.catalog().List()) {
    const Sizes sizes = table->rows->sizes();
    bytes +=
        SnapshotBytesOf(table->rows->format(),
                        {.rows = sizes[kRows],
                         .waiting_keys = sizes[kWaiting],
                         .cold_rows = table->rows->cold().counters().rows}) +
        slots.size() * sizeof(Sizes);
  }
  for (const uint32_t slot : slots) {
    bytes += shard_.slot(slot).WithHistory([](const SlotHistory& history) {
      return history.seen_writes.size() * SeenWrites::kWriterBytes;
    });
  }
  return bytes + bytes / 64;  // With its frames.
}

}  // namespace sherwood
