#include "storage/cold/cold_file.h"

#include <algorithm>
#include <cstring>

#include "base/mix.h"
#include "base/pooled_array.h"
#include "base/status.h"

namespace sherwood {
namespace {

uint64_t InWholeBlocks(uint64_t bytes) {
  return (bytes + kDiskBlockBytes - 1) / kDiskBlockBytes * kDiskBlockBytes;
}

}  // namespace

uint64_t RowDigest(Key key, Bytes row) {
  return Mix64(KeyOf({reinterpret_cast<const char*>(row.data()), row.size()}) +
               Mix64(key));
}

ColdFile::ColdFile(FileSystem& files, std::unique_ptr<File> file,
                   std::string path, uint64_t table_id, size_t row_bytes,
                   const Description& description, uint32_t capacity)
    : files_(files),
      file_(std::move(file)),
      path_(std::move(path)),
      table_id_(table_id),
      row_bytes_(row_bytes),
      id_(description.id),
      first_(description.first),
      capacity_(capacity),
      is_recovered_(description.size > 0),
      size_(description.size),
      oldest_write_(description.oldest_write),
      synced_size_(description.size) {
  file_->BypassCache();
  notes_.is_sealed.Set(is_recovered_);
}

// It writes whole blocks, and none twice, so a torn write harms no earlier
// record. The positions that lie in the rest of the last block stay blank.
absl::StatusOr<size_t> ColdFile::Append(std::span<const ColdRow> rows,
                                        ColdAges ages) {
  const uint64_t offset = bytes();
  const uint64_t start = (offset + record_bytes() - 1) / record_bytes();
  rows = rows.first(std::min<uint64_t>(
      rows.size(), capacity_ - std::min<uint64_t>(start, capacity_)));
  if (rows.empty()) return 0;

  const size_t lead = start * record_bytes() - offset;
  const size_t size = InWholeBlocks(lead + rows.size() * record_bytes());
  const PooledArray<std::byte> buffer(size + kDiskBlockBytes);
  std::byte* const blocks =
      buffer.data() +
      -reinterpret_cast<uintptr_t>(buffer.data()) % kDiskBlockBytes;
  std::byte* out = std::fill_n(blocks, lead, std::byte{0});
  for (auto position = static_cast<uint32_t>(first_ + start);
       const ColdRow& row : rows) {
    const Head head = {row.key, row.generation,
                       ChecksumOf(position++, row.generation, row.digest)};
    std::memcpy(out, &head, kHeadBytes);
    out = std::ranges::copy(row.bytes, out + kHeadBytes).out;
  }
  std::fill(out, blocks + size, std::byte{0});
  RETURN_IF_ERROR(file_->Write(offset, {blocks, size}));

  notes_.live += rows.size();
  for (uint64_t known = oldest_write_;
       known > ages.oldest_write &&
       !oldest_write_.compare_exchange_weak(known, ages.oldest_write);) {
  }
  spilled_at_ = std::max(spilled_at_.load(), ages.spilled_at);
  size_ = static_cast<uint32_t>(start + rows.size());
  return rows.size();
}

absl::Status ColdFile::Sync() {
  const uint32_t size = size_;
  if (sync_status_.ok() && std::exchange(synced_size_, size) != size)
    sync_status_ = file_->Sync();
  if (sync_status_.ok() && file_->IsInPlace()) return absl::OkStatus();
  notes_.has_failed.Set();
  RETURN_IF_ERROR(sync_status_);
  return absl::DataLossError(
      path_ +
      " has been deleted or moved, and its rows are being written again");
}

std::shared_ptr<const File> ColdFile::handle() const {
  const MutexLock lock(mutex_);
  return file_;
}

void ColdFile::Close() {
  std::shared_ptr<File> closed;  // Freeing its blocks takes a while.
  const MutexLock lock(mutex_);
  closed.swap(file_);
}

absl::StatusOr<ColdRow> ColdFile::Decode(uint32_t position,
                                         std::span<std::byte> record) const {
  Head head;
  std::memcpy(&head, record.data(), kHeadBytes);
  const std::span<std::byte> row = record.subspan(kHeadBytes);
  const uint64_t digest = RowDigest(head.key, row);
  // An earlier process's generations are all older than this one's.
  if (head.checksum == ChecksumOf(position, head.generation, digest))
    return ColdRow{head.key, is_recovered_ ? 1 : head.generation, digest, row};
  const bool is_blank = std::ranges::all_of(
      record, [](std::byte byte) { return byte == std::byte{0}; });
  return absl::Status(
      is_blank ? absl::StatusCode::kNotFound : absl::StatusCode::kDataLoss,
      absl::StrCat(path_, " is damaged: the row at byte ", OffsetOf(position),
                   " fails its checksum. Restore the table from a checkpoint, "
                   "without --live"));
}

uint64_t ColdFile::bytes() const {
  return InWholeBlocks(size_ * record_bytes());
}

// A record that is whole, but of another file or position, fails too. No
// checksum is 0, so a blank always does.
uint32_t ColdFile::ChecksumOf(uint32_t position, uint32_t generation,
                              uint64_t digest) const {
  const uint64_t place = Mix64(id_ ^ (uint64_t{generation} << 32 | position));
  return std::max<uint32_t>(Mix64(digest + place) >> 32, 1);
}

}  // namespace sherwood
