#include "server/service/rows_request.h"

#include <algorithm>

namespace sherwood {

absl::StatusOr<RowsRequest> RowsRequest::Read(
    const google::protobuf::RepeatedPtrField<v1::TablePart>& parts,
    const KeyFields& fields, std::optional<WriteKind> kind, OpenTable open) {
  RowsRequest read;
  if (static_cast<size_t>(parts.size()) > kMaxTables)
    return Invalid("a request has at most ", kMaxTables, " tables");
  for (const v1::TablePart& part : parts) {
    if (kind != WriteKind::kPush &&
        (part.has_learning_rate() || part.event_time_us() != 0))
      return Invalid("only a push takes a learning rate or an event time");
    ASSIGN_OR_RETURN(read.tables.emplace_back(), open(part.table_id()));
    read.table_sizes.push_back(part.key_count());
    read.widths.push_back(kind == WriteKind::kErase ? 0
                                                    : read.tables.back()->dim);
    read.key_count += part.key_count();
    read.value_count += size_t{part.key_count()} * read.widths.back();
  }

  const bool is_routed = fields.routed_keys.size() > 0;
  const size_t routed_count = is_routed ? read.key_count : 0;
  RETURN_IF_ERROR(CheckSize("keys", fields.keys,
                            (read.key_count - routed_count) * sizeof(Key)));
  RETURN_IF_ERROR(
      CheckSize("routed_keys", fields.routed_keys, routed_count * sizeof(Key)));
  RETURN_IF_ERROR(CheckSize("key_tables", fields.key_tables,
                            routed_count * sizeof(TableIndex)));
  return read;
}

std::vector<TableKeys> RowsRequest::ByTable(std::span<const Key> keys) const {
  std::vector<TableKeys> sources;
  for (size_t first = 0; const size_t size : table_sizes) {
    sources.push_back({keys.subspan(first, size), widths[sources.size()]});
    first += size;
  }
  return sources;
}

absl::Status RowsRequest::TakeKeys(const KeyFields& fields, uint32_t slots,
                                   bool must_be_distinct) {
  if (fields.routed_keys.size() == 0) {
    const PooledArray<Key> keys = fields.keys.ToArray<Key>();
    routed = plan.emplace(ByTable(keys.span()), slots).routed();
    return absl::OkStatus();
  }
  RoutedKeys given = {fields.routed_keys.ToArray<Key>(),
                      fields.key_tables.ToArray<TableIndex>(), widths};
  if (!given.FindStarts(slots))
    return Invalid(
        "routed_keys must be in order of slot and then of table, and "
        "key_tables must index tables");
  if (given.table_sizes != table_sizes)
    return Invalid("key_tables does not agree with the tables' key counts");
  if (must_be_distinct && given.HasDuplicates())
    return Invalid("routed_keys has a key twice for one table");
  routed = std::make_shared<const RoutedKeys>(std::move(given));
  return absl::OkStatus();
}

absl::Status CheckSize(const char* field, const Rope& bytes, size_t expected) {
  return bytes.size() == expected ? absl::OkStatus()
                                  : Invalid(field, " has ", bytes.size(),
                                            " bytes, and must have ", expected);
}

absl::Status CheckReplySize(size_t bytes) {
  return bytes <= kMaxBulkBytes
             ? absl::OkStatus()
             : Invalid("the reply would have ", bytes,
                       " bytes as float32; the limit is ", kMaxBulkBytes);
}

void AddFailures(std::span<const SlotFailure> failures,
                 const RpcMetrics::Method& metrics,
                 google::protobuf::RepeatedPtrField<v1::SlotFailure>& entries) {
  for (const SlotFailure& failure : failures) {
    const absl::Status& status = failure.status;
    const auto same = std::find_if(
        entries.begin(), entries.end(),
        [&](const auto& e) { return e.message() == status.message(); });
    if (same == entries.end()) metrics.CountError(status.code());
    v1::SlotFailure& entry = same == entries.end() ? *entries.Add() : *same;
    entry.add_slots(failure.slot);
    entry.set_code(status.raw_code());
    entry.set_message(std::string(status.message()));
  }
}

}  // namespace sherwood
