#include "server/durability/data_directory.h"

#include <spdlog/spdlog.h>

#include <charconv>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "base/saturating.h"
#include "base/status.h"
#include "server/durability/catalog_file.h"
#include "server/durability/newest_file.h"
#include "server/durability/snapshot.h"
#include "server/engine/replay.h"
#include "storage/log/replay.h"

namespace sherwood {
namespace {

constexpr std::string_view kSnapshotPrefix = "snapshot-";

// N, if the name is the prefix and N.
std::optional<uint64_t> NumberIn(std::string_view name,
                                 std::string_view prefix) {
  if (!name.starts_with(prefix)) return std::nullopt;
  uint64_t number = 0;
  const auto [end, error] =
      std::from_chars(name.begin() + prefix.size(), name.end(), number);
  return error == std::errc() && end == name.end() ? std::optional(number)
                                                   : std::nullopt;
}

bool IsUnfinished(std::string_view name) {
  return name.ends_with(kUnfinishedSuffix) &&
         (name.starts_with("catalog.") || name.starts_with("newest.") ||
          name.starts_with("cluster.") || name.starts_with(kSnapshotPrefix) ||
          name.starts_with(Log::kSegmentPrefix));
}

bool IsOwn(std::string_view name) {
  return name == "lock" || name == "catalog" || name == "newest" ||
         name == "server" || name == "cluster" || name == "cold" ||
         name == "lost+found" || IsUnfinished(name) ||
         NumberIn(name, kSnapshotPrefix) || NumberIn(name, Log::kSegmentPrefix);
}

CatalogFile::Place PlaceOf(const Shard& shard) {
  return {shard.stored().index, shard.stored().map.shards, shard.slot_count()};
}

}  // namespace

absl::StatusOr<std::unique_ptr<DataDirectory>> DataDirectory::Open(
    FileSystem& files, const DurabilityOptions& options, Engine& engine) {
  const std::string& path = options.data_dir;
  std::unique_ptr<DataDirectory> directory(
      new DataDirectory(files, path, engine));
  if (const absl::Status made = MakeDirectories(files, path); !made.ok())
    return absl::Status(made.code(),
                        absl::StrCat(made.message(),
                                     ". Give the server a --data-dir that it "
                                     "can write to, or run it --in-memory"));
  RETURN_IF_ERROR(directory->Lock(FileSystem::kCreate));
  RETURN_IF_ERROR(directory->Recover(options));
  return directory;
}

absl::Status DataDirectory::Read(FileSystem& files, const std::string& path,
                                 Engine& engine) {
  DataDirectory directory(files, path, engine);
  // A copy of a directory may lack the empty file.
  if (absl::Status locked = directory.Lock(FileSystem::kRead);
      !locked.ok() && !absl::IsNotFound(locked))
    return locked;
  ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(path));
  return directory.Load(names, /*is_read_only=*/true).status();
}

absl::Status DataDirectory::Lock(FileSystem::Mode mode) {
  ASSIGN_OR_RETURN(lock_file_, files_.Open(path_ + "/lock", mode));
  absl::Status locked = lock_file_->Lock();
  if (absl::IsUnavailable(locked))
    return absl::FailedPreconditionError(path_ +
                                         " is in use by another server");
  return locked;
}

absl::Status DataDirectory::Recover(const DurabilityOptions& options) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const std::vector<std::string> names, files_.List(path_));
  // In a folder that is shared with others, only the files are private.
  if (std::ranges::all_of(names, IsOwn)) files_.MakePrivate(path_);
  for (const std::string& name : names) {
    if (IsOwn(name)) files_.MakePrivate(path_ + "/" + name);
  }
  // A crash may have come between a rename and its sync.
  RETURN_IF_ERROR(files_.SyncDirectory(path_));
  ASSIGN_OR_RETURN(const Loaded loaded, Load(names, /*is_read_only=*/false));
  const auto& [snapshot, mutations, next, torn_at] = loaded;
  snapshot_mutations_ = mutations;
  if (torn_at) {
    ASSIGN_OR_RETURN(
        const auto file,
        files_.Open(Log::SegmentPath(path_, next - 1), FileSystem::kUpdate));
    RETURN_IF_ERROR(file->Truncate(*torn_at));
    RETURN_IF_ERROR(file->Sync());
  }
  for (const std::string& name : names) {
    if (IsUnfinished(name)) RETURN_IF_ERROR(files_.Remove(path_ + "/" + name));
  }
  RETURN_IF_ERROR(RemoveBefore(snapshot));
  last_number_ = next;
  shard_.cold_store().EndRecovery(options.disk_limit_bytes);
  if (options.mode == DurabilityMode::kCheckpoint) return absl::OkStatus();
  ASSIGN_OR_RETURN(log_, Log::Start(files_, path_, next,
                                    options.mode == DurabilityMode::kFsync,
                                    options.log_buffer_bytes));
  shard_.set_journal(log_.get());
  return NoteNewest(/*complete=*/false);
}

absl::StatusOr<DataDirectory::Loaded> DataDirectory::Load(
    const std::vector<std::string>& names, bool is_read_only) {
  uint64_t snapshot = 0;
  std::set<uint64_t> segments;
  for (const std::string& name : names) {
    snapshot = std::max(snapshot, NumberIn(name, kSnapshotPrefix).value_or(0));
    if (const auto number = NumberIn(name, Log::kSegmentPrefix))
      segments.insert(*number);
  }
  ASSIGN_OR_RETURN(const auto newest, NewestFile::Read(files_, path_));
  RETURN_IF_ERROR(RecoverCatalog(
      is_read_only || newest || snapshot > 0 || !segments.empty(),
      is_read_only));
  if (newest && newest->number >= snapshot &&
      !(newest->is_segment ? segments.contains(newest->number)
                           : newest->number == snapshot)) {
    return absl::DataLossError(absl::StrCat(
        newest->is_segment ? Log::SegmentPath(path_, newest->number)
                           : SnapshotPath(newest->number),
        " is missing. To give up what it held, remove ",
        NewestFile::NotePath(path_)));
  }
  RETURN_IF_ERROR(shard_.cold_store().Open(files_, path_ + "/cold"));
  if (!is_read_only) engine_.spiller().Start();
  if (snapshot > 0) {
    ASSIGN_OR_RETURN(snapshot_bytes_,
                     LoadSnapshot(files_, SnapshotPath(snapshot), engine_));
  }
  if (!is_read_only) {
    RETURN_IF_ERROR(shard_.cold_store().RemoveTheRest());
    cleaner_.emplace(shard_);
  }
  const uint64_t mutations = CountMutations();

  uint64_t next = snapshot;
  std::optional<uint64_t> torn_at;
  for (; segments.lower_bound(next) != segments.end(); ++next) {
    if (!segments.contains(next)) {
      return absl::DataLossError(
          absl::StrCat(Log::SegmentPath(path_, next),
                       " is missing, or else a later snapshot is"));
    }
    const bool complete = newest && newest->is_segment &&
                          newest->number == next && newest->complete;
    const bool may_be_torn = next == *segments.rbegin() && !complete;
    ASSIGN_OR_RETURN(const uint64_t bytes, Replay(next, may_be_torn));
    if (may_be_torn) torn_at = bytes;
    compacted_bytes_ -= bytes;
  }
  return Loaded{snapshot, mutations, next, torn_at};
}

absl::Status DataDirectory::RecoverCatalog(bool must_exist, bool is_read_only) {
  absl::StatusOr<CatalogFile> stored = CatalogFile::Read(files_, path_);
  if (absl::IsNotFound(stored.status())) {
    if (must_exist)
      return absl::DataLossError(CatalogFile::PathIn(path_) + " is missing");
    stored = CatalogFile{PlaceOf(shard_)};
    RETURN_IF_ERROR(WriteCatalog(stored->tables));
  }
  RETURN_IF_ERROR(stored.status());
  if (const std::string own = PlaceOf(shard_).Flags();
      stored->place.Flags() != own) {
    return absl::FailedPreconditionError(absl::StrCat(
        path_, " belongs to ", stored->place.Flags(), ", not ", own,
        ". To change a cluster's shape, save a checkpoint and restore it. To "
        "start afresh, delete the folder"));
  }
  shard_.catalog().Recover(
      stored->tables,
      is_read_only ? Catalog::Persist()
                   : std::bind_front(&DataDirectory::WriteCatalog, this));
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> DataDirectory::Replay(uint64_t segment,
                                               bool may_be_torn) {
  const auto find = [&](uint64_t id) -> StoredTable* {
    const absl::StatusOr<Catalog::Table> table = shard_.catalog().Find(id);
    return table.ok() ? (*table)->rows.get() : nullptr;
  };
  const auto apply = [&](LogRecord& record) {
    if (!std::ranges::binary_search(shard_.stored().own_slots, record.slot()))
      return absl::DataLossError("it is another shard's log");
    return sherwood::Replay(engine_, record);
  };
  const auto warm = [&](Decoder records) {
    return WarmRows(engine_, records, find);
  };
  const std::string path = Log::SegmentPath(path_, segment);
  ASSIGN_OR_RETURN(const Replayed replayed,
                   ReplaySegment(files_, path, may_be_torn, find, warm, apply));
  if (replayed.torn_bytes > 0)
    spdlog::warn("dropped a torn write of {} bytes from the end of {}",
                 replayed.torn_bytes, path);
  return replayed.bytes;
}

absl::Status DataDirectory::Compact(const std::stop_token& stop) {
  const MutexLock lock(mutex_);
  const uint64_t mutations = CountMutations();
  // Dropping a table is no mutation.
  if (mutations == snapshot_mutations_ && log_bytes() == 0 &&
      shard_.cold_store().usage().retired_bytes == 0 &&
      snapshot_bytes_ <= 2 * room_.Look().wanted_bytes + DiskRoom::kMarginBytes)
    return absl::OkStatus();
  RETURN_IF_ERROR(CheckInPlace());
  const absl::Cleanup count = [&] {
    activity_ += room_.written_bytes();
    room_.written_bytes() = 0;
  };
  const uint64_t logged = log_ ? log_->written_bytes() : 0;
  ASSIGN_OR_RETURN(last_number_, log_ ? log_->Rotate() : last_number_ + 1);
  if (log_) RETURN_IF_ERROR(NoteNewest(/*complete=*/false));
  ASSIGN_OR_RETURN(snapshot_bytes_,
                   WriteSnapshot(files_, SnapshotPath(last_number_), shard_,
                                 stop, room_.written_bytes()));
  if (!log_) RETURN_IF_ERROR(NoteNewest(/*complete=*/true));
  snapshot_mutations_ = mutations;
  compacted_bytes_ = logged;
  shard_.cold_store().Collect();
  spdlog::debug("wrote {}", SnapshotPath(last_number_));
  return RemoveBefore(last_number_);
}

absl::Status DataDirectory::CheckInPlace() const {
  if (lock_file_->IsInPlace()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "the data directory ", path_,
      " has been deleted or moved, so no write could be kept. The rows are "
      "still in memory: save a checkpoint, or export the tables, before the "
      "server stops"));
}

absl::Status DataDirectory::CheckRoom(uint64_t bytes, bool removes_rows) {
  if (const absl::Status placed = CheckInPlace(); !placed.ok()) {
    if (!has_gone_.exchange(true)) spdlog::error(std::string(placed.message()));
    if (log_) log_->Break(absl::DataLossError(placed.message()));
    // Another copy will take its slots over.
    return shard_.is_elastic() ? absl::UnavailableError(placed.message())
                               : placed;
  }
  if (const absl::Status resolved = shard_.catalog().ResolveDoubt();
      !resolved.ok())
    return absl::UnavailableError(
        absl::StrCat("the catalog is failing: ", resolved.message()));
  RETURN_IF_ERROR(room_.Admit(bytes, removes_rows));
  return log_ ? log_->CheckRoom() : absl::OkStatus();
}

// Each snapshot is written beside the last. The files of a table that is
// replaced go after the next one, and spilling waits for that if it must.
absl::Status DataDirectory::CheckDiskFor(uint64_t bytes,
                                         uint64_t cold_bytes) const {
  const uint64_t free_bytes = files_.FreeBytes(path_);
  const uint64_t own_bytes =
      snapshot_bytes_ + log_bytes() + shard_.cold_store().usage().file_bytes();
  const uint64_t needed = bytes + std::max<uint64_t>(bytes, snapshot_bytes_) +
                          bytes / 16 + cold_bytes + 4 * DiskRoom::kMarginBytes;
  if (SaturatingSub(needed, own_bytes) <= free_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "two snapshots of the rows",
      cold_bytes > 0 ? " and the files of the cold ones" : "", " need ",
      (needed >> 20) + 1, " MiB in ", path_, ", which has room for ",
      (free_bytes + own_bytes) >> 20, " MiB"));
}

// There must be room for two snapshots, and for some log.
uint64_t DataDirectory::DiskForRows() const {
  return files_.FreeBytes(path_) / 5 * 2 +
         (snapshot_bytes_ + log_bytes() + room_.written_bytes()) / 5 * 2;
}

absl::Status DataDirectory::Persist(const std::stop_token& stop) {
  return log_ ? log_->Flush(/*sync=*/true) : Compact(stop);
}

absl::Status DataDirectory::Close() {
  cleaner_.reset();
  engine_.spiller().Stop();
  RETURN_IF_ERROR(CheckInPlace());
  RETURN_IF_ERROR(Persist({}));
  RETURN_IF_ERROR(shard_.catalog().ResolveDoubt());
  const MutexLock lock(mutex_);
  return log_ ? NoteNewest(/*complete=*/true) : absl::OkStatus();
}

absl::Status DataDirectory::NoteNewest(bool complete) const {
  return NewestFile{last_number_, log_ != nullptr, complete}.Write(files_,
                                                                   path_);
}

absl::Status DataDirectory::WriteCatalog(const TableList& list) const {
  RETURN_IF_ERROR(CheckInPlace());
  return CatalogFile::Write(files_, path_, PlaceOf(shard_), list);
}

absl::Status DataDirectory::RemoveBefore(uint64_t number) const {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, files_.List(path_));
  for (const std::string& name : names) {
    for (const std::string_view prefix :
         {kSnapshotPrefix, Log::kSegmentPrefix}) {
      if (NumberIn(name, prefix).value_or(number) < number)
        RETURN_IF_ERROR(files_.Remove(path_ + "/" + name));
    }
  }
  return absl::OkStatus();
}

std::string DataDirectory::SnapshotPath(uint64_t number) const {
  return absl::StrCat(path_, "/", std::string(kSnapshotPrefix),
                      absl::Dec(number, absl::kZeroPad8));
}

uint64_t DataDirectory::CountMutations() const {
  uint64_t count = 0;
  for (const uint32_t slot : shard_.stored().own_slots)
    count += shard_.slot(slot).end().position;
  return count;
}

}  // namespace sherwood
