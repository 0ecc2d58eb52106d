#include "server/service/read_methods.h"

#include <algorithm>

#include "base/status.h"
#include "batch/finite.h"
#include "core/half.h"
#include "core/limits.h"
#include "proto/methods.h"
#include "proto/table_codec.h"
#include "proto/wire.h"
#include "server/service/pooled_pull.h"
#include "server/service/rows_request.h"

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

// Returns 0 for a request that will be refused.
size_t PullReplyBytes(const RowReader& reader, const Rope& message) {
  v1::PullRequest request;
  KeyFields fields;
  if (!DecodePull(message, request, fields).ok()) return 0;
  size_t bytes = 0;
  for (const v1::TablePart& part : request.tables())
    bytes +=
        part.key_count() * (reader.DimOf(part.table_id()) * sizeof(float) + 1);
  return bytes <= 2 * kMaxBulkBytes ? bytes : 0;
}

size_t ScanReplyBytes(const RowReader&, const Rope&) { return kMaxPageBytes; }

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
  for (const TableConfig* table : read.tables)
    limits.push_back({table->name, dtype});
  const absl::Status fits = CheckFinite(limits, *read.routed, rows);
  return fits.ok() ? fits
                   : absl::OutOfRangeError(
                         absl::StrCat(fits.message(), " on the wire"));
}

absl::StatusOr<Rope> Pull(RowReader& reader, const RpcMetrics::Method& metrics,
                          const Rope& message) {
  v1::PullRequest request;
  KeyFields fields;
  RETURN_IF_ERROR(DecodePull(message, request, fields));
  RETURN_IF_ERROR(reader.Begin(request.slot_map_epoch(), request.seen()));
  ASSIGN_OR_RETURN(
      RowsRequest read,
      RowsRequest::Read(request.tables(), fields, std::nullopt,
                        [&](uint64_t id) { return reader.Open(id); }));
  ASSIGN_OR_RETURN(const Dtype dtype, FromProto(request.dtype()));
  const bool reports_found = request.report_found();
  RETURN_IF_ERROR(CheckReplySize(read.value_count * sizeof(float) +
                                 (reports_found ? read.key_count : 0)));

  RETURN_IF_ERROR(read.TakeKeys(fields, reader.slots(),
                                /*must_be_distinct=*/false));
  const RoutedKeys& routed = *read.routed;
  const auto pulled = std::make_shared<Pulled>();
  pulled->rows = PooledArray<float>(routed.value_count());
  if (reports_found) pulled->found = PooledArray<bool>(routed.keys.size());
  v1::PullReply reply;
  reply.set_version(reader.version());
  ASSIGN_OR_RETURN(const std::vector<SlotFailure> failures,
                   reader.Pull(routed, !request.evaluation(),
                               {pulled->rows.span(), pulled->found.data()}));
  AddFailures(failures, metrics, *reply.mutable_failures());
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

absl::StatusOr<Rope> Scan(RowReader& reader, const RpcMetrics::Method& metrics,
                          const Rope& message) {
  v1::ScanRequest request;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, request));
  RETURN_IF_ERROR(reader.Begin(request.slot_map_epoch(), request.seen()));
  ASSIGN_OR_RETURN(const TableConfig* table, reader.Open(request.table_id()));
  ASSIGN_OR_RETURN(const uint64_t process, reader.CheckScan(request));
  const double fraction = request.has_fraction() ? request.fraction() : 1;
  if (!(fraction > 0 && fraction <= 1))
    return Invalid("a scan's fraction must be above 0 and at most 1");
  if (request.only_hottest() && fraction < 1)
    return Invalid("a scan for the hottest rows cannot take a fraction");
  ScanCursor cursor = {
      request.cursor().slot(), {}, request.cursor().from_hash()};
  if (request.cursor().has_after_key())
    cursor.after = request.cursor().after_key();
  const size_t limit = MostRowsFor(request, RowFormat(*table));

  const auto output = std::make_shared<RowPage>();
  RowPage& page = *output;
  if (request.with_ages()) page.ages.emplace();
  if (request.with_states()) page.states.emplace();
  uint32_t end_slot = reader.slots();
  if (request.has_only_slot()) {
    if (request.only_slot() >= end_slot)
      return Invalid("there is no slot ", request.only_slot());
    cursor.slot = request.only_slot();
    end_slot = cursor.slot + 1;
  }
  uint64_t compared = 0;
  ASSIGN_OR_RETURN(const std::optional<ScanCursor> next,
                   reader.Scan(request, {cursor, end_slot, limit, fraction},
                               page, compared));
  metrics.CountKeys(page.keys.size());
  v1::ScanReply reply;
  reply.set_compared_rows(compared);
  if (next) {
    reply.mutable_next()->set_process(process);
    reply.mutable_next()->set_slot(next->slot);
    if (next->after) reply.mutable_next()->set_after_key(*next->after);
    reply.mutable_next()->set_from_hash(next->from_hash);
  }
  return EncodePage(reply, output);
}

}  // namespace

Service ReadMethods(const NewReader& new_reader, RpcMetrics& metrics) {
  Service service;
  for (const auto& [path, function, reply_bytes] :
       {std::tuple(&method::kPull[0], &Pull, &PullReplyBytes),
        {method::kPullPooled, &PullPooled, &PooledReplyBytes},
        {method::kScan, &Scan, &ScanReplyBytes}}) {
    service[path] = {Role::kReader,
                     [new_reader, read = function, own = metrics.Of(path)](
                         const Rope& request, const Respond& respond) {
                       const auto reply = read(*new_reader(), own, request);
                       respond(reply);
                     },
                     [new_reader, most = reply_bytes](const Rope& request) {
                       return most(*new_reader(), request);
                     }};
  }
  return service;
}

}  // namespace sherwood
