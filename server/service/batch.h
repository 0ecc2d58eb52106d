// What the requests and replies of sherwood.v1.Rows have in common.

#pragma once

#include "core/limits.h"
#include "core/status.h"
#include "proto/marks_codec.h"
#include "proto/rope.h"
#include "server/metrics/rpc_metrics.h"
#include "server/shard/shard.h"

namespace sherwood {

// What pulls and writes both name, checked against the shard.
struct Batch {
  std::vector<Catalog::Table> tables;
  std::vector<SlotMark> seen;
  PooledArray<Key> keys;
  size_t value_count = 0;
};

template <typename Request>
absl::StatusOr<std::vector<SlotMark>> CheckRouting(const Shard& shard,
                                                   const Request& request) {
  RETURN_IF_ERROR(shard.DutiesAt(request.slot_map_epoch()).status());
  return FromProto(request.seen(), shard.slot_count());
}

inline absl::Status CheckSize(const char* field, const Rope& bytes,
                              size_t expected) {
  return bytes.size() == expected ? absl::OkStatus()
                                  : Invalid(field, " has ", bytes.size(),
                                            " bytes, and must have ", expected);
}

template <typename Request>
absl::StatusOr<Batch> ReadBatch(Shard& shard, const Request& request,
                                const Rope& keys, bool is_push) {
  Batch batch;
  ASSIGN_OR_RETURN(batch.seen, CheckRouting(shard, request));
  if (static_cast<size_t>(request.tables_size()) > kMaxTables)
    return Invalid("a request has at most ", kMaxTables, " tables");
  size_t key_count = 0;
  for (const v1::TablePart& part : request.tables()) {
    if (!is_push && (part.has_learning_rate() || part.event_time_us() != 0))
      return Invalid("only a push takes a learning rate or an event time");
    ASSIGN_OR_RETURN(batch.tables.emplace_back(),
                     std::is_same_v<Request, v1::WriteRequest>
                         ? shard.catalog().FindLoaded(part.table_id())
                         : shard.catalog().FindAvailable(part.table_id()));
    key_count += part.key_count();
    batch.value_count +=
        size_t{part.key_count()} * batch.tables.back()->rows->dim();
  }
  RETURN_IF_ERROR(CheckSize("keys", keys, key_count * sizeof(Key)));
  batch.keys = keys.ToArray<Key>();
  return batch;
}

// Slots that failed alike share an entry, and count as one error.
template <typename Reply>
void AddFailures(std::span<const Shard::SlotFailure> failures,
                 const RpcMetrics::Method& metrics, Reply& reply) {
  for (const auto& [slot, status] : failures) {
    auto& entries = *reply.mutable_failures();
    const auto same = std::find_if(
        entries.begin(), entries.end(),
        [&](const auto& e) { return e.message() == status.message(); });
    if (same == entries.end()) metrics.CountError(status.code());
    v1::SlotFailure& entry = same == entries.end() ? *entries.Add() : *same;
    entry.add_slots(slot);
    entry.set_code(status.raw_code());
    entry.set_message(std::string(status.message()));
  }
}

}  // namespace sherwood
