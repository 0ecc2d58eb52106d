#include "server/service/rows_service.h"

#include <algorithm>

#include "batch/finite.h"
#include "core/half.h"
#include "core/limits.h"
#include "core/status.h"
#include "proto/methods.h"
#include "proto/table_codec.h"
#include "proto/wire.h"
#include "server/engine/scan.h"
#include "server/service/rows_request.h"
#include "server/service/write_methods.h"

namespace sherwood {
namespace {

constexpr size_t kMaxPageBytes = 4 << 20;

absl::Status DecodePull(const Rope& message, v1::PullRequest& request,
                        KeyFields& fields) {
  using Request = v1::PullRequest;
  return Decode(message, kMaxHeadBytes, request,
                {{Request::kKeysFieldNumber, fields.keys},
                 {Request::kRoutedKeysFieldNumber, fields.routed_keys},
                 {Request::kKeyTablesFieldNumber, fields.key_tables}});
}

// It is 0 for a request that will be refused.
size_t PullReplyBytes(Shard& shard, const Rope& message) {
  v1::PullRequest request;
  KeyFields fields;
  if (!DecodePull(message, request, fields).ok()) return 0;
  size_t bytes = 0;
  for (const v1::TablePart& part : request.tables()) {
    const auto table = shard.catalog().Find(part.table_id());
    if (!table.ok()) return 0;
    bytes += part.key_count() * ((*table)->rows->dim() * sizeof(float) + 1);
  }
  return bytes <= 2 * kMaxBulkBytes ? bytes : 0;
}

size_t ScanReplyBytes(Shard&, const Rope&) { return kMaxPageBytes; }

// What a pull's reply points at.
struct Pulled {
  PooledArray<float> rows;
  PooledArray<bool> found;
  PooledArray<uint16_t> halves;
};

// Puts the answers for a plan's routed keys in the order of the request.
void Expand(const KeyPlan& plan, const v1::PullRequest& request,
            const RowsRequest& read, Pulled& pulled) {
  const PooledArray<float> rows =
      std::exchange(pulled.rows, PooledArray<float>(read.value_count));
  const PooledArray<bool> found = std::exchange(
      pulled.found,
      PooledArray<bool>(request.report_found() ? read.key_count : 0));
  float* row = pulled.rows.data();
  for (size_t table = 0, key = 0;
       const v1::TablePart& part : request.tables()) {
    const size_t dim = read.routed->widths[table];
    const KeyPlan::Places places = plan.Of(table++);
    for (size_t i = 0; i < part.key_count(); ++i, row += dim) {
      CopyRow(&rows[places[i].value], dim, row);
      if (request.report_found()) pulled.found[key++] = found[places[i].index];
    }
  }
}

absl::Status CheckFitsTheWire(Dtype dtype, const RowsRequest& read,
                              std::span<const float> rows) {
  std::vector<ValueLimit> limits;
  limits.reserve(read.tables.size());
  for (const Catalog::Table& table : read.tables)
    limits.push_back({table->record.config.name, dtype});
  const absl::Status fits = CheckFinite(limits, *read.routed, rows);
  return fits.ok() ? fits
                   : absl::OutOfRangeError(
                         absl::StrCat(fits.message(), " on the wire"));
}

absl::StatusOr<Rope> Pull(Engine& engine, const RpcMetrics::Method& metrics,
                          const Rope& message) {
  v1::PullRequest request;
  KeyFields fields;
  RETURN_IF_ERROR(DecodePull(message, request, fields));
  ASSIGN_OR_RETURN(RowsRequest read, RowsRequest::Read(engine.shard(), request,
                                                       fields, std::nullopt));
  ASSIGN_OR_RETURN(const Dtype dtype, FromProto(request.dtype()));
  const bool reports_found = request.report_found();
  const size_t reply_bytes =
      read.value_count * sizeof(float) + (reports_found ? read.key_count : 0);
  if (reply_bytes > kMaxBulkBytes)
    return Invalid("the reply would have ", reply_bytes,
                   " bytes as float32; the limit is ", kMaxBulkBytes);

  RETURN_IF_ERROR(read.TakeKeys(fields, engine.shard().slot_count(),
                                /*must_be_distinct=*/false));
  const RoutedKeys& routed = *read.routed;
  const auto pulled = std::make_shared<Pulled>();
  pulled->rows = PooledArray<float>(routed.value_count());
  if (reports_found) pulled->found = PooledArray<bool>(routed.keys.size());
  v1::PullReply reply;
  AddFailures(engine.Pull(read.tables, routed, !request.evaluation(), read.seen,
                          {pulled->rows.span(), pulled->found.data()}),
              metrics, *reply.mutable_failures());
  metrics.CountKeys(read.key_count);
  if (dtype != Dtype::kFloat32)
    RETURN_IF_ERROR(CheckFitsTheWire(dtype, read, pulled->rows.span()));
  if (read.plan) Expand(*read.plan, request, read, *pulled);
  if (dtype != Dtype::kFloat32) {
    pulled->halves = PooledArray<uint16_t>(read.value_count);
    Narrow(dtype, pulled->rows.span(), pulled->halves.data());
    pulled->rows = {};
  }
  Rope found, rows;
  found.Append(pulled->found.span(), pulled);
  rows.Append(pulled->rows.span(), pulled);
  rows.Append(pulled->halves.span(), pulled);
  return Encode(reply, {{v1::PullReply::kFoundFieldNumber, found},
                        {v1::PullReply::kRowsFieldNumber, rows}});
}

size_t MostRowsFor(const v1::ScanRequest& request, const RowFormat& format) {
  const size_t floats = format.dim() + (request.with_ages() ? 1 : 0) +
                        (request.with_states() ? format.state_words() : 0);
  const size_t fit =
      kMaxPageBytes / (sizeof(Key) + sizeof(uint32_t) + floats * sizeof(float));
  return request.max_rows() > 0 ? std::min<size_t>(fit, request.max_rows())
                                : fit;
}

Rope EncodePage(const v1::ScanReply& reply,
                const std::shared_ptr<RowPage>& page) {
  using Reply = v1::ScanReply;
  Rope ages, states, keys, counts, rows;
  if (const auto& some = page->ages) ages.Append(std::span(*some), page);
  if (const auto& some = page->states) states.Append(std::span(*some), page);
  keys.Append(std::span(page->keys), page);
  counts.Append(std::span(page->counts), page);
  rows.Append(std::span(page->rows), page);
  return Encode(reply, {{Reply::kAgesFieldNumber, ages},
                        {Reply::kStatesFieldNumber, states},
                        {Reply::kKeysFieldNumber, keys},
                        {Reply::kCountsFieldNumber, counts},
                        {Reply::kRowsFieldNumber, rows}});
}

absl::StatusOr<Rope> Scan(Engine& engine, const RpcMetrics::Method& metrics,
                          const Rope& message) {
  Shard& shard = engine.shard();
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
  const double fraction = request.has_fraction() ? request.fraction() : 1;
  if (!(fraction > 0 && fraction <= 1))
    return Invalid("a scan's fraction must be above 0 and at most 1");
  if (request.only_hottest() && fraction < 1)
    return Invalid("a scan for the hottest rows cannot take a fraction");
  ScanCursor cursor = {
      request.cursor().slot(), {}, request.cursor().from_hash()};
  if (request.cursor().has_after_key())
    cursor.after = request.cursor().after_key();
  const size_t limit = MostRowsFor(request, table->rows->format());

  const auto output = std::make_shared<RowPage>();
  RowPage& page = *output;
  if (request.with_ages()) page.ages.emplace();
  if (request.with_states()) page.states.emplace();
  uint32_t end_slot = shard.slot_count();
  if (request.has_only_slot()) {
    if (request.only_slot() >= end_slot)
      return Invalid("there is no slot ", request.only_slot());
    cursor.slot = request.only_slot();
    end_slot = cursor.slot + 1;
  }
  uint64_t compared = 0;
  ASSIGN_OR_RETURN(const std::optional<ScanCursor> next,
                   request.only_hottest()
                       ? ScanHottest(shard, *table->rows, cursor, end_slot,
                                     limit, seen, page, compared)
                       : ScanRows(shard, *table->rows, cursor, end_slot, limit,
                                  seen, page, fraction));
  // A slot that has just moved was passed over.
  RETURN_IF_ERROR(shard.AssignmentAt(request.slot_map_epoch()).status());
  metrics.CountKeys(page.keys.size());
  v1::ScanReply reply;
  reply.set_compared_rows(compared);
  if (next) {
    reply.mutable_next()->set_process(shard.process_id());
    reply.mutable_next()->set_slot(next->slot);
    if (next->after) reply.mutable_next()->set_after_key(*next->after);
    reply.mutable_next()->set_from_hash(next->from_hash);
  }
  return EncodePage(reply, output);
}

}  // namespace

Service RowsService(Engine& engine, Durability& durability, Groups& groups,
                    RpcMetrics& metrics) {
  Service service = WriteMethods(engine, durability, groups, metrics);
  for (const auto& [path, function, reply_bytes] :
       {std::tuple(&method::kPull[0], &Pull, &PullReplyBytes),
        {method::kScan, &Scan, &ScanReplyBytes}}) {
    service[path] = {Role::kReader,
                     [&engine, read = function, own = metrics.Of(path)](
                         const Rope& request, const Respond& respond) {
                       respond(read(engine, own, request));
                     },
                     std::bind_front(reply_bytes, std::ref(engine.shard()))};
  }
  return service;
}

}  // namespace sherwood
