#include "server/service/rows_service.h"

#include <algorithm>

#include "core/finite.h"
#include "core/half.h"
#include "core/limits.h"
#include "core/status.h"
#include "proto/methods.h"
#include "proto/table_codec.h"
#include "proto/wire.h"
#include "server/service/batch.h"
#include "server/service/write_methods.h"

namespace sherwood {
namespace {

constexpr size_t kMaxPageBytes = 4 << 20;

// It is 0 for a request that will be refused.
size_t PullReplyBytes(Shard& shard, const Rope& message) {
  v1::PullRequest request;
  Rope keys;
  if (!Decode(message, kMaxHeadBytes, request,
              {{v1::PullRequest::kKeysFieldNumber, keys}})
           .ok())
    return 0;
  size_t bytes = 0;
  for (const v1::TablePart& part : request.tables()) {
    const auto table = shard.catalog().Find(part.table_id());
    if (!table.ok()) return 0;
    bytes += part.key_count() * ((*table)->rows->dim() * sizeof(float) + 1);
  }
  return bytes <= 2 * kMaxBulkBytes ? bytes : 0;
}

size_t ScanReplyBytes(Shard&, const Rope&) { return kMaxPageBytes; }

absl::StatusOr<PooledArray<uint16_t>> NarrowRows(
    Dtype dtype, std::span<const Shard::PullPart> parts,
    std::span<const float> rows) {
  for (const Shard::PullPart& part : parts) {
    const TableConfig& config = part.table->record.config;
    const absl::Status fits = CheckFinite(
        config.name, part.keys, {part.rows, part.keys.size() * config.dim},
        config.dim, dtype);
    if (!fits.ok())
      return absl::OutOfRangeError(
          absl::StrCat(fits.message(), " on the wire"));
  }
  PooledArray<uint16_t> halves(rows.size());
  Narrow(dtype, rows, halves.data());
  return halves;
}

absl::StatusOr<Rope> Pull(Shard& shard, const RpcMetrics::Method& metrics,
                          const Rope& message) {
  v1::PullRequest request;
  Rope keys;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, request,
                         {{v1::PullRequest::kKeysFieldNumber, keys}}));
  ASSIGN_OR_RETURN(const Batch batch, ReadBatch(shard, request, keys, false));
  ASSIGN_OR_RETURN(const Dtype dtype, FromProto(request.dtype()));
  const size_t found_count = request.report_found() ? batch.keys.size() : 0;
  const size_t reply_bytes = batch.value_count * sizeof(float) + found_count;
  if (reply_bytes > kMaxBulkBytes)
    return Invalid("the reply would have ", reply_bytes,
                   " bytes as float32; the limit is ", kMaxBulkBytes);

  struct Output {
    PooledArray<float> rows;
    PooledArray<uint16_t> halves;
    PooledArray<bool> found;
  };
  const auto output = std::make_shared<Output>();
  output->rows = PooledArray<float>(batch.value_count);
  output->found = PooledArray<bool>(found_count);
  std::vector<Shard::PullPart> parts;
  size_t key = 0;
  float* row = output->rows.data();
  for (int i = 0; i < request.tables_size(); ++i) {
    const size_t count = request.tables(i).key_count();
    parts.push_back({batch.tables[i], batch.keys.span().subspan(key, count),
                     row, found_count > 0 ? &output->found[key] : nullptr});
    key += count;
    row += count * batch.tables[i]->rows->dim();
  }

  v1::PullReply reply;
  AddFailures(shard.Pull(parts, !request.evaluation(), batch.seen), metrics,
              reply);
  metrics.CountKeys(batch.keys.size());
  Rope found, rows;
  found.Append(output->found.span(), output);
  if (dtype != Dtype::kFloat32) {
    ASSIGN_OR_RETURN(output->halves,
                     NarrowRows(dtype, parts, output->rows.span()));
    output->rows = {};
  }
  rows.Append(output->rows.span(), output);
  rows.Append(output->halves.span(), output);
  return Encode(reply, {{v1::PullReply::kFoundFieldNumber, found},
                        {v1::PullReply::kRowsFieldNumber, rows}});
}

absl::StatusOr<Rope> Scan(Shard& shard, const RpcMetrics::Method& metrics,
                          const Rope& message) {
  v1::ScanRequest request;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, request));
  ASSIGN_OR_RETURN(const std::vector<SlotMark> seen,
                   CheckRouting(shard, request));
  ASSIGN_OR_RETURN(const Catalog::Table table,
                   shard.catalog().FindAvailable(request.table_id()));
  if (request.has_cursor() &&
      request.cursor().process() != shard.process_id()) {
    return absl::AbortedError("the server has restarted since the scan began");
  }
  Shard::Cursor cursor = {request.cursor().slot()};
  if (request.cursor().has_after_key())
    cursor.after = request.cursor().after_key();
  const size_t row_bytes =
      sizeof(Key) + sizeof(uint32_t) + table->rows->dim() * sizeof(float);
  size_t limit = kMaxPageBytes / row_bytes;
  if (request.max_rows() > 0)
    limit = std::min<size_t>(limit, request.max_rows());

  const auto output = std::make_shared<RowPage>();
  RowPage& page = *output;
  uint32_t end_slot = shard.slot_count();
  if (request.has_only_slot()) {
    if (request.only_slot() >= end_slot)
      return Invalid("there is no slot ", request.only_slot());
    cursor.slot = request.only_slot();
    end_slot = cursor.slot + 1;
  }
  ASSIGN_OR_RETURN(const std::optional<Shard::Cursor> next,
                   shard.Scan(*table, cursor, end_slot, limit, seen, page));
  // A slot that has just moved was passed over.
  RETURN_IF_ERROR(shard.DutiesAt(request.slot_map_epoch()).status());
  metrics.CountKeys(page.keys.size());
  v1::ScanReply reply;
  if (next) {
    reply.mutable_next()->set_process(shard.process_id());
    reply.mutable_next()->set_slot(next->slot);
    if (next->after) reply.mutable_next()->set_after_key(*next->after);
  }
  Rope keys, counts, rows;
  keys.Append(std::span(page.keys), output);
  counts.Append(std::span(page.counts), output);
  rows.Append(std::span(page.rows), output);
  return Encode(reply, {{v1::ScanReply::kKeysFieldNumber, keys},
                        {v1::ScanReply::kCountsFieldNumber, counts},
                        {v1::ScanReply::kRowsFieldNumber, rows}});
}

}  // namespace

Service RowsService(Shard& shard, Durability& durability, Groups& groups,
                    RpcMetrics& metrics) {
  Service service = WriteMethods(shard, durability, groups, metrics);
  for (const auto& [path, function, reply_bytes] :
       {std::tuple(&method::kPull[0], &Pull, &PullReplyBytes),
        {method::kScan, &Scan, &ScanReplyBytes}}) {
    service[path] = {Role::kReader,
                     [&shard, read = function, own = metrics.Of(path)](
                         const Rope& request, const Respond& respond) {
                       respond(read(shard, own, request));
                     },
                     std::bind_front(reply_bytes, std::ref(shard))};
  }
  return service;
}

}  // namespace sherwood
