#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/pooled_array.h"
#include "storage/cold/cold_table.h"

namespace sherwood {

// A row that has been read from a disk. It is its key's row for as long as the
// index points at its place.
struct ColdRecord : ColdRow {
  ColdPlace place;
};

// The records that one piece of work has read. They let the work read from the
// disk while it holds no lock.
//
// Under a slot's lock, the work asks for each record that it needs. If any has
// yet to be read, it changes nothing and ends as *pending*. Its caller then
// fetches all that were asked for, together, and tries again. A record never
// changes, so one that has been read is never out of date. For one thread.
class ColdReads {
 public:
  // The status of pending work. It has no message, so it allocates nothing, and
  // no real failure has its code.
  static absl::Status Pending() { return absl::UnimplementedError(""); }
  static bool IsPending(const absl::Status& status) {
    return status.code() == absl::StatusCode::kUnimplemented;
  }

  // Returns the record at a position that the table's index has. It is null if
  // that has yet to be read, or cannot be, and then TakeOutcome fails. It lasts
  // until Clear.
  const ColdRecord* Get(const ColdTable& table, uint32_t position);
  // Returns OK, Pending or an error, for all the Gets since the last call.
  absl::Status TakeOutcome() { return std::exchange(outcome_, {}); }

  // WantRun asks for a run of a file's records, live or not. After a Fetch,
  // GetRun appends those that are whole, and returns the first failure.
  void WantRun(const ColdTable& table, const std::shared_ptr<ColdFile>& file,
               uint32_t first, uint32_t end);
  absl::Status GetRun(const ColdTable& table, uint32_t first, uint32_t end,
                      std::vector<const ColdRecord*>& records) const;

  void Fetch();

  // Returns attempt(), once that is not pending.
  template <typename Attempt>
  absl::Status Retry(Attempt attempt) {
    absl::Status status;
    while (IsPending(status = attempt())) Fetch();
    return status;
  }

  void Clear() { *this = {}; }
  // The memory that this holds, or will hold after the next Fetch.
  size_t bytes() const { return bytes_; }

 private:
  struct Read {
    const ColdTable* table;
    std::shared_ptr<ColdFile> file;
    ColdRecord record;
    absl::Status status;
  };
  using Name = std::pair<const ColdTable*, uint32_t>;

  Read* Want(const ColdTable& table, const std::shared_ptr<ColdFile>& file,
             uint32_t position);

  absl::flat_hash_map<Name, Read*> reads_;
  std::vector<std::vector<Read>> chunks_;  // None is ever reallocated.
  std::vector<Read*> wanted_;
  std::vector<PooledArray<std::byte>> buffers_;
  size_t wanted_bytes_ = 0;
  size_t bytes_ = 0;
  absl::Status outcome_;
};

}  // namespace sherwood
