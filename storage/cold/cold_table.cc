#include "storage/cold/cold_table.h"

#include <algorithm>

#include "base/status.h"

namespace sherwood {
namespace {

// A file is a small part of its table and of the limit, since it is cleaned
// whole. Each stays open, so there should not be too many.
constexpr uint64_t kLeastFileBytes = 256 << 10;
constexpr uint64_t kMostFileBytes = 64 << 20;

}  // namespace

const std::shared_ptr<ColdFile>* FileWith(const ColdFiles& files,
                                          uint32_t position) {
  const auto next =
      std::ranges::upper_bound(files, position, {}, &ColdFile::first);
  return next != files.begin() && position < next[-1]->end() ? &next[-1]
                                                             : nullptr;
}

ColdTable::~ColdTable() {
  for (const auto& file : *files_) file->notes().is_retired.Set();
}

std::shared_ptr<const ColdFiles> ColdTable::files() const {
  const MutexLock lock(mutex_);
  return files_;
}

absl::StatusOr<std::vector<ColdPlace>> ColdTable::Append(
    ColdStore& store, Stream stream, std::span<const ColdRow> rows,
    ColdAges ages) {
  std::vector<ColdPlace> places;
  places.reserve(rows.size());
  Head& head = heads_[stream];
  const MutexLock lock(head.mutex);
  const auto append_some =
      [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(head.mutex) -> absl::Status {
    if (head.file == nullptr) {
      ASSIGN_OR_RETURN(head.file, AddFile(store));
    }
    ColdFile& file = *head.file;
    const uint64_t bytes_before = file.bytes();
    ASSIGN_OR_RETURN(const size_t count,
                     file.Append(rows.subspan(places.size()), ages));
    counters_.written_bytes += file.bytes() - bytes_before;
    for (auto position = static_cast<uint32_t>(file.end() - count);
         position < file.end(); ++position)
      places.push_back({&file, position});
    if (places.size() < rows.size())
      std::exchange(head.file, nullptr)->notes().is_sealed.Set();
    return absl::OkStatus();
  };
  while (places.size() < rows.size()) {
    if (absl::Status appended = append_some(); !appended.ok()) {
      for (const ColdPlace place : places) --place.file->notes().live;
      return appended;
    }
  }
  return places;
}

absl::Status ColdTable::Adopt(ColdStore& store,
                              const ColdFile::Description& description) {
  const MutexLock lock(adding_);
  if (description.size == 0 ||
      description.size > UINT32_MAX - description.first ||
      (!taken_.empty() && description.first < taken_.rbegin()->second.limit))
    return absl::DataLossError("its files of cold rows overlap");
  ASSIGN_OR_RETURN(const auto file,
                   store.Adopt(table_id_, row_bytes_, description));
  Add(file);
  return absl::OkStatus();
}

void ColdTable::Seal(ColdFile& file) {
  for (Head& head : heads_) {
    if (file.notes().is_sealed) return;
    const MutexLock lock(head.mutex);
    if (head.file.get() == &file)
      std::exchange(head.file, nullptr)->notes().is_sealed.Set();
  }
}

void ColdTable::RetireEmptyFiles() {
  bool has_retired = false;
  for (const auto all = files(); const auto& file : *all) {
    ColdFile::Notes& notes = file->notes();
    // One that has no records may be about to get its first.
    if (notes.live > 0 || (file->bytes() == 0 && !notes.is_sealed)) continue;
    Seal(*file);
    if (notes.live > 0) continue;
    notes.is_retired.Set();
    has_retired = true;
  }
  if (!has_retired) return;
  const MutexLock lock(mutex_);
  auto kept = std::make_shared<ColdFiles>(*files_);
  std::erase_if(
      *kept, [](const auto& file) { return bool{file->notes().is_retired}; });
  files_ = std::move(kept);
}

uint64_t ColdTable::file_bytes() const {
  uint64_t bytes = 0;
  for (const auto all = files(); const auto& file : *all)
    bytes += file->bytes();
  return bytes;
}

absl::StatusOr<std::shared_ptr<ColdFile>> ColdTable::AddFile(ColdStore& store) {
  const uint64_t bytes =
      std::min(std::clamp(counters_.rows * record_bytes() / 16, kLeastFileBytes,
                          kMostFileBytes),
               store.limit_bytes() / 32);
  const auto capacity = static_cast<uint32_t>(bytes / record_bytes() + 1);

  const MutexLock lock(adding_);
  std::erase_if(taken_,
                [](const auto& entry) { return entry.second.file.expired(); });
  uint32_t first = 0;
  for (const auto& [next, taken] : taken_) {
    if (next - first >= capacity) break;
    first = taken.limit;
  }
  if (capacity > UINT32_MAX - first)
    return absl::ResourceExhaustedError(
        "a table's files on one server hold at most 2^32 records: add shards");
  ASSIGN_OR_RETURN(auto file,
                   store.Create(table_id_, row_bytes_, first, capacity));
  Add(file);
  return file;
}

void ColdTable::Add(const std::shared_ptr<ColdFile>& file) {
  taken_[file->first()] = {file->limit(), file};
  const MutexLock lock(mutex_);
  auto more = std::make_shared<ColdFiles>(*files_);
  more->insert(
      std::ranges::upper_bound(*more, file->first(), {}, &ColdFile::first),
      file);
  files_ = std::move(more);
}

}  // namespace sherwood
