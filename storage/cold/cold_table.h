#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "storage/cold/cold_store.h"
#include "storage/cold/recency.h"

namespace sherwood {

// Returns the file that has this position, or null. The files are in order.
const std::shared_ptr<ColdFile>* FileWith(const ColdFiles& files,
                                          uint32_t position);

// One table's files of cold rows, which all its slots share. Positions are
// given out from the lowest that are free, so that they stay short.
// Thread-safe.
class ColdTable {
 public:
  // Rows that have outlasted one file tend to outlast the next, so they go to
  // files of their own.
  enum Stream : uint8_t { kSpilled, kCleaned };

  // `rows` and `index_bytes` are totals over the slots, and the rest count from
  // the start of the process.
  struct Counters {
    std::atomic<uint64_t> rows = 0;
    std::atomic<uint64_t> index_bytes = 0;
    std::atomic<uint64_t> spilled_rows = 0;
    std::atomic<uint64_t> written_bytes = 0;  // By both streams.
    std::atomic<uint64_t> read_records = 0;
    std::atomic<uint64_t> failed_reads = 0;
  };

  ColdTable(uint64_t table_id, size_t row_bytes)
      : table_id_(table_id), row_bytes_(row_bytes) {}
  ~ColdTable();

  // Returns the files in order of position. Under a slot's lock, they have all
  // that its index points at.
  std::shared_ptr<const ColdFiles> files() const ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns where each row went. The records count as live, so the caller must
  // take back any that no index gets. The caller holds no slot's lock.
  absl::StatusOr<std::vector<ColdPlace>> Append(ColdStore& store, Stream stream,
                                                std::span<const ColdRow> rows,
                                                ColdAges ages);
  // Takes a file that a snapshot names. They come in order of position.
  absl::Status Adopt(ColdStore& store,
                     const ColdFile::Description& description);

  // Ends appends to the file. It waits for one that is under way.
  void Seal(ColdFile& file);
  // Hands the files that have no live record back to the store.
  void RetireEmptyFiles();

  size_t record_bytes() const { return ColdFile::RecordBytes(row_bytes_); }
  uint64_t file_bytes() const;
  Counters& counters() const { return counters_; }
  // The recency is null until the server has had to spill.
  Recency* recency() const { return recency_; }
  void set_recency(Recency* recency) { recency_ = recency; }

 private:
  // The file that a stream goes to.
  struct Head {
    Mutex mutex;  // Held through a write, and taken with no other.
    std::shared_ptr<ColdFile> file ABSL_GUARDED_BY(mutex);
  };
  // Positions stay taken until their file has gone, since a read or a snapshot
  // may know them.
  struct Taken {
    uint32_t limit;
    std::weak_ptr<ColdFile> file;
  };

  absl::StatusOr<std::shared_ptr<ColdFile>> AddFile(ColdStore& store)
      ABSL_LOCKS_EXCLUDED(adding_);
  void Add(const std::shared_ptr<ColdFile>& file)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(adding_);

  const uint64_t table_id_;
  const size_t row_bytes_;
  std::atomic<Recency*> recency_ = nullptr;
  mutable Counters counters_;
  std::array<Head, 2> heads_;

  Mutex adding_;  // Taken under a head's.
  // By first position.
  std::map<uint32_t, Taken> taken_ ABSL_GUARDED_BY(adding_);

  mutable Mutex mutex_;  // Taken last, under a slot's lock.
  std::shared_ptr<const ColdFiles> files_ ABSL_GUARDED_BY(mutex_) =
      std::make_shared<const ColdFiles>();
};

}  // namespace sherwood
