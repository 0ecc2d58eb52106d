#include "server/service/rows_request.h"

#include <algorithm>

namespace sherwood {
namespace {

using TableParts = google::protobuf::RepeatedPtrField<v1::TablePart>;

absl::StatusOr<std::shared_ptr<const RoutedKeys>> TakeRouted(
    const TableParts& parts, const KeyFields& fields,
    std::vector<uint32_t> widths, uint32_t slots, bool is_write) {
  RoutedKeys routed = {fields.routed_keys.ToArray<Key>(),
                       fields.key_tables.ToArray<TableIndex>(),
                       std::move(widths)};
  if (!routed.FindStarts(slots))
    return Invalid(
        "routed_keys must be in order of slot and then of table, and "
        "key_tables must index tables");
  if (!std::ranges::equal(routed.table_sizes, parts, {}, {},
                          &v1::TablePart::key_count))
    return Invalid("key_tables does not agree with the tables' key counts");
  if (is_write && routed.HasDuplicates())
    return Invalid("routed_keys has a key twice for one table");
  return std::make_shared<const RoutedKeys>(std::move(routed));
}

KeyPlan PlanOf(const TableParts& parts, const Rope& key_bytes,
               std::span<const uint32_t> widths, uint32_t slots) {
  const PooledArray<Key> keys = key_bytes.ToArray<Key>();
  std::vector<TableKeys> tables;
  for (size_t first = 0; const v1::TablePart& part : parts) {
    tables.push_back(
        {keys.span().subspan(first, part.key_count()), widths[tables.size()]});
    first += part.key_count();
  }
  return {tables, slots};
}

}  // namespace

template <typename Request>
absl::StatusOr<RowsRequest> RowsRequest::Read(Shard& shard,
                                              const Request& request,
                                              const KeyFields& fields,
                                              std::optional<WriteKind> kind) {
  RowsRequest read;
  ASSIGN_OR_RETURN(read.seen, CheckRouting(shard, request));
  if (static_cast<size_t>(request.tables_size()) > kMaxTables)
    return Invalid("a request has at most ", kMaxTables, " tables");
  std::vector<uint32_t> widths;
  for (const v1::TablePart& part : request.tables()) {
    if (kind != WriteKind::kPush &&
        (part.has_learning_rate() || part.event_time_us() != 0))
      return Invalid("only a push takes a learning rate or an event time");
    ASSIGN_OR_RETURN(read.tables.emplace_back(),
                     kind ? shard.catalog().FindLoaded(part.table_id())
                          : shard.catalog().FindAvailable(part.table_id()));
    widths.push_back(
        kind == WriteKind::kErase ? 0 : read.tables.back()->rows->dim());
    read.key_count += part.key_count();
    read.value_count += size_t{part.key_count()} * widths.back();
  }

  const bool is_routed = fields.routed_keys.size() > 0;
  const size_t routed_count = is_routed ? read.key_count : 0;
  RETURN_IF_ERROR(CheckSize("keys", fields.keys,
                            (read.key_count - routed_count) * sizeof(Key)));
  RETURN_IF_ERROR(
      CheckSize("routed_keys", fields.routed_keys, routed_count * sizeof(Key)));
  RETURN_IF_ERROR(CheckSize("key_tables", fields.key_tables,
                            routed_count * sizeof(TableIndex)));
  if (is_routed) {
    ASSIGN_OR_RETURN(read.routed,
                     TakeRouted(request.tables(), fields, std::move(widths),
                                shard.slot_count(), kind.has_value()));
  } else {
    read.routed = read.plan
                      .emplace(PlanOf(request.tables(), fields.keys, widths,
                                      shard.slot_count()))
                      .routed();
  }
  return read;
}

template absl::StatusOr<RowsRequest> RowsRequest::Read(
    Shard&, const v1::PullRequest&, const KeyFields&, std::optional<WriteKind>);
template absl::StatusOr<RowsRequest> RowsRequest::Read(
    Shard&, const v1::WriteRequest&, const KeyFields&,
    std::optional<WriteKind>);

absl::Status CheckSize(const char* field, const Rope& bytes, size_t expected) {
  return bytes.size() == expected ? absl::OkStatus()
                                  : Invalid(field, " has ", bytes.size(),
                                            " bytes, and must have ", expected);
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
