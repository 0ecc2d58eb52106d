#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "server/engine/engine.h"
#include "server/engine/scan.h"
#include "sherwood/v1/rows.pb.h"

namespace sherwood {

// What one call reads rows from: a training server's shard, or a follower's
// model. It holds the tables that the call has opened.
class RowReader {
 public:
  // A scan's request, once it has been checked.
  struct PageWanted {
    ScanCursor cursor;
    uint32_t end_slot;
    size_t limit;
    double fraction;
  };

  virtual ~RowReader() = default;

  virtual uint32_t slots() const = 0;
  // The value for PullReply.version.
  virtual uint64_t version() const { return 0; }
  // Returns 0 for a table that the server does not know.
  virtual uint32_t DimOf(uint64_t table_id) const = 0;

  // A call begins with this, and then opens its tables in order.
  virtual absl::Status Begin(uint64_t map_epoch, const v1::Marks& seen) = 0;
  virtual absl::StatusOr<const TableConfig*> Open(uint64_t table_id) = 0;

  // Pulls as Engine::Pull does. Pull and Scan return ColdReads::Pending if they
  // need a disk that this reader may not wait for.
  virtual absl::StatusOr<std::vector<SlotFailure>> Pull(
      const RoutedKeys& routed, bool training, Engine::PullOutput output) = 0;

  // CheckScan and Scan are for a call that has opened one table. CheckScan
  // returns the `process` of the scan's cursors, or why the scan cannot go on.
  virtual absl::StatusOr<uint64_t> CheckScan(
      const v1::ScanRequest& request) = 0;
  // Scans as ScanRows or ScanHottest does.
  virtual absl::StatusOr<std::optional<ScanCursor>> Scan(
      const v1::ScanRequest& request, const PageWanted& wanted, RowPage& page,
      uint64_t& compared) = 0;
};

}  // namespace sherwood
