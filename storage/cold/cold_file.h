#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "base/clock.h"
#include "base/flag.h"
#include "base/mutex.h"
#include "sherwood/key.h"
#include "storage/file/file_system.h"

namespace sherwood {

// A row on its way to or from a disk.
struct ColdRow {
  Key key;
  // When the row last changed, as ChangeTracker::Widen counts. The generation
  // inside `bytes` is 0.
  uint32_t generation;
  uint64_t digest;  // The result of RowDigest.
  std::span<std::byte> bytes;
};

// Hashes a key and its row. A record's checksum is made from this, and copies
// of a slot are compared by it.
uint64_t RowDigest(Key key, Bytes row);

// Bounds on how old some rows are, by which a walk can pass over a whole file.
struct ColdAges {
  uint64_t oldest_write;  // On their table's clock.
  // No row has changed since this time.
  SteadyClock::time_point spilled_at;
};

// An append-only file of one table's cold rows. Its records have one size, and
// each has a *position* that no other of the table's has. docs/formats/cold.md
// has the bytes.
//
// One thread at a time appends, and one syncs. The rest is thread-safe.
class ColdFile {
 public:
  // What a snapshot records about the file.
  struct Description {
    uint64_t id;     // It is random, and names the file.
    uint32_t first;  // The position of its first record.
    uint32_t size;   // How many records it has.
    uint64_t oldest_write;
  };
  // Bookkeeping that the file's table, its store and the cleaner keep with it.
  struct Notes {
    // The records that are some key's row, or are about to be.
    std::atomic<uint32_t> live = 0;
    Flag is_sealed;  // Nothing more is appended.
    // A sync has failed, so the rows must move before the next snapshot.
    Flag has_failed;
    Flag is_retired;  // Its table has no more use for it.
    // The last snapshot that names the file. Only the store uses it.
    uint64_t snapshot = 0;
    SteadyClock::time_point rests_until;  // Only the cleaner uses it.
  };

  static size_t RecordBytes(size_t row_bytes) { return kHeadBytes + row_bytes; }
  // About the most that an append of this many bytes of records adds to a file.
  static size_t MostBytesFor(size_t bytes) {
    return bytes + 2 * kDiskBlockBytes;
  }

  // A file that already has records was written by an earlier process, and is
  // sealed.
  ColdFile(FileSystem& files, std::unique_ptr<File> file, std::string path,
           uint64_t table_id, size_t row_bytes, const Description& description,
           uint32_t capacity);

  // Appends as many of the rows as fit, and counts them as live. They get the
  // last positions before end().
  absl::StatusOr<size_t> Append(std::span<const ColdRow> rows, ColdAges ages);
  // A failure is permanent, since the system may have dropped what was written.
  absl::Status Sync();

  // Readers use the handle and OffsetOf. The handle is null once the file has
  // been closed.
  std::shared_ptr<const File> handle() const ABSL_LOCKS_EXCLUDED(mutex_);
  uint64_t OffsetOf(uint32_t position) const {
    return uint64_t{position - first_} * record_bytes();
  }
  // Closes a file that has been deleted, so that its disk space is freed even
  // while others hold this object.
  void Close() ABSL_LOCKS_EXCLUDED(mutex_);

  // Checks a record, and returns its row, which points into it. Fails with
  // NOT_FOUND for the blanks between appends, and DATA_LOSS for damage.
  absl::StatusOr<ColdRow> Decode(uint32_t position,
                                 std::span<std::byte> record) const;

  // Raises the bound once expiry has found that no live row is older. It does
  // nothing if the bound is no longer `known`.
  void RaiseOldestWrite(uint64_t known, uint64_t oldest) {
    oldest_write_.compare_exchange_strong(known, oldest);
  }

  Description description() const {
    return {id_, first_, size_, oldest_write_};
  }
  ColdAges ages() const { return {oldest_write_, spilled_at_}; }
  Notes& notes() { return notes_; }
  FileSystem& files() const { return files_; }
  const std::string& path() const { return path_; }
  uint64_t table_id() const { return table_id_; }
  size_t record_bytes() const { return RecordBytes(row_bytes_); }
  // Its records' positions are from first() until end(). None will reach
  // limit().
  uint32_t first() const { return first_; }
  uint32_t end() const { return first_ + size_; }
  uint32_t limit() const { return first_ + capacity_; }
  uint64_t bytes() const;
  uint64_t live_bytes() const { return notes_.live * record_bytes(); }

 private:
  // What comes before the row in a record.
  struct Head {
    Key key;
    uint32_t generation;
    uint32_t checksum;
  };
  static constexpr size_t kHeadBytes = sizeof(Head);

  uint32_t ChecksumOf(uint32_t position, uint32_t generation,
                      uint64_t digest) const;

  FileSystem& files_;
  // Guards `file_` between handle() and Close, which overlaps no other use.
  mutable Mutex mutex_;
  std::shared_ptr<File> file_;
  const std::string path_;
  const uint64_t table_id_;
  const size_t row_bytes_;
  const uint64_t id_;
  const uint32_t first_;
  const uint32_t capacity_;
  const bool is_recovered_;

  std::atomic<uint32_t> size_;
  std::atomic<uint64_t> oldest_write_;
  std::atomic<SteadyClock::time_point> spilled_at_{
      SteadyClock::time_point::min()};
  uint32_t synced_size_;
  absl::Status sync_status_;
  Notes notes_;
};

// Where a record is.
struct ColdPlace {
  ColdFile* file;
  uint32_t position;
};

}  // namespace sherwood
