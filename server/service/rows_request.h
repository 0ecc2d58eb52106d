// What the requests and replies of sherwood.v1.Rows have in common.
//
// A request may lie in memory that its client can still write to. So each byte
// is copied out once, before it is checked.

#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "batch/key_plan.h"
#include "core/limits.h"
#include "proto/marks_codec.h"
#include "proto/rope.h"
#include "server/engine/engine.h"
#include "server/rpc/rpc_metrics.h"

namespace sherwood {

// The bulk fields that hold a request's keys. A request has either `keys`, or
// the other two.
struct KeyFields {
  Rope keys;
  Rope routed_keys;
  Rope key_tables;
};

// The tables and keys of a pull or a write.
struct RowsRequest {
  // Finds a table, which its caller holds for as long as the request lasts.
  using OpenTable =
      absl::FunctionRef<absl::StatusOr<const TableConfig*>(uint64_t id)>;

  // Reads a request's tables, and checks its sizes. Without a `kind` it is a
  // pull. This allocates nothing for each key.
  static absl::StatusOr<RowsRequest> Read(
      const google::protobuf::RepeatedPtrField<v1::TablePart>& parts,
      const KeyFields& fields, std::optional<WriteKind> kind, OpenTable open);
  // Divides keys that go table after table.
  std::vector<TableKeys> ByTable(std::span<const Key> keys) const;
  // Sets `routed` and `plan`. Call it once the request's sizes have been
  // checked.
  absl::Status TakeKeys(const KeyFields& fields, uint32_t slots,
                        bool must_be_distinct);

  std::vector<const TableConfig*> tables;
  std::vector<uint32_t> widths;
  std::vector<size_t> table_sizes;
  // The two counts include any repeated keys.
  size_t key_count = 0;
  size_t value_count = 0;
  std::shared_ptr<const RoutedKeys> routed;
  // If the client has not routed its keys, the server does as a client would.
  std::optional<KeyPlan> plan;
};

inline absl::StatusOr<std::vector<SlotMark>> CheckRouting(
    const Shard& shard, uint64_t map_epoch, const v1::Marks& seen) {
  RETURN_IF_ERROR(shard.AssignmentAt(map_epoch).status());
  return FromProto(seen, shard.slot_count());
}

absl::Status CheckSize(const char* field, const Rope& bytes, size_t expected);
absl::Status CheckReplySize(size_t bytes);

// Slots that failed alike share an entry, and count as one error.
void AddFailures(std::span<const SlotFailure> failures,
                 const RpcMetrics::Method& metrics,
                 google::protobuf::RepeatedPtrField<v1::SlotFailure>& entries);

}  // namespace sherwood
