#include "server/service/rows_service.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "core/limits.h"
#include "core/status.h"
#include "proto/marks_codec.h"
#include "proto/methods.h"
#include "proto/wire.h"

namespace sherwood {
namespace {

constexpr size_t kMaxPageBytes = 4 << 20;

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
  const SlotMap& map = shard.slot_map();
  if (request.slot_map_epoch() != 0 && request.slot_map_epoch() != map.epoch) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the slot map's epoch is not the caller's: the server now has "
        "--shards ",
        map.shards, " --slots ", map.slots(), ", so connect again"));
  }
  return FromProto(request.seen(), map.slots());
}

absl::Status CheckSize(const char* field, const Rope& bytes, size_t expected) {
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
    if (part.has_learning_rate() && !is_push)
      return Invalid("only a push takes a learning rate");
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

absl::StatusOr<Budget::Grant> Admit(Budget& replies, size_t bytes) {
  if (Budget::Grant grant = replies.Take(bytes)) return grant;
  return absl::UnavailableError(
      "the server is overloaded: replies that are waiting to be read fill its "
      "request memory");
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

absl::StatusOr<Rope> Pull(Shard& shard, Budget& replies,
                          const RpcMetrics::Method& metrics,
                          const Rope& message) {
  v1::PullRequest request;
  Rope keys;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, request,
                         {{v1::PullRequest::kKeysFieldNumber, keys}}));
  ASSIGN_OR_RETURN(const Batch batch, ReadBatch(shard, request, keys, false));
  const size_t found_count = request.report_found() ? batch.keys.size() : 0;
  const size_t reply_bytes = batch.value_count * sizeof(float) + found_count;
  if (reply_bytes > kMaxBulkBytes)
    return Invalid("the reply would have ", reply_bytes,
                   " bytes; the limit is ", kMaxBulkBytes);

  struct Output {
    Budget::Grant grant;
    PooledArray<float> rows;
    PooledArray<bool> found;
  };
  const auto output = std::make_shared<Output>();
  ASSIGN_OR_RETURN(output->grant, Admit(replies, reply_bytes));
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
  rows.Append(output->rows.span(), output);
  return Encode(reply, {{v1::PullReply::kFoundFieldNumber, found},
                        {v1::PullReply::kRowsFieldNumber, rows}});
}

absl::StatusOr<Rope> Write(Shard& shard, WriteKind kind,
                           const RpcMetrics::Method& metrics,
                           const Rope& message) {
  using Request = v1::WriteRequest;
  Request request;
  Rope key_bytes, count_bytes, value_bytes;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, request,
                         {{Request::kKeysFieldNumber, key_bytes},
                          {Request::kCountsFieldNumber, count_bytes},
                          {Request::kValuesFieldNumber, value_bytes}}));
  const bool is_push = kind == WriteKind::kPush;
  const bool has_values = kind != WriteKind::kErase;
  const bool has_counts = is_push && count_bytes.size() > 0;
  ASSIGN_OR_RETURN(const Batch batch,
                   ReadBatch(shard, request, key_bytes, is_push));
  RETURN_IF_ERROR(
      CheckSize("values", value_bytes,
                has_values ? batch.value_count * sizeof(float) : 0));
  RETURN_IF_ERROR(
      CheckSize("counts", count_bytes,
                has_counts ? batch.keys.size() * sizeof(uint32_t) : 0));
  if (request.writer() == 0 && request.sequence() != 0)
    return Invalid("a sequence number needs a writer");

  const PooledArray<float> values = value_bytes.ToArray<float>();
  const PooledArray<uint32_t> counts = count_bytes.ToArray<uint32_t>();
  absl::flat_hash_set<uint64_t> named;
  std::vector<Shard::WritePart> parts;
  size_t key = 0;
  size_t value = 0;
  for (int i = 0; i < request.tables_size(); ++i) {
    const v1::TablePart& part = request.tables(i);
    if (!named.insert(part.table_id()).second)
      return Invalid("table '", batch.tables[i]->record.config.name,
                     "' appears twice");
    parts.push_back({.table = batch.tables[i],
                     .keys = batch.keys.span().subspan(key, part.key_count()),
                     .values = has_values ? values.data() + value : nullptr,
                     .counts = has_counts ? counts.data() + key : nullptr});
    if (part.has_learning_rate())
      parts.back().learning_rate = part.learning_rate();
    key += part.key_count();
    value += size_t{part.key_count()} * batch.tables[i]->rows->dim();
  }

  ASSIGN_OR_RETURN(const Shard::Written written,
                   shard.Write(kind, {request.writer(), request.sequence()},
                               std::move(parts), batch.seen));
  v1::WriteReply reply;
  AddFailures(written.failures, metrics, reply);
  metrics.CountKeys(batch.keys.size());
  for (const SlotMark& mark : written.applied)
    AddMark(*reply.mutable_applied(), mark);
  reply.set_overflowed(written.skipped.overflowed);
  reply.set_turned_away(written.skipped.turned_away);
  reply.set_time_us(shard.now_us());
  return Encode(reply);
}

absl::StatusOr<Rope> Scan(Shard& shard, Budget& replies,
                          const RpcMetrics::Method& metrics,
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

  const auto output = std::make_shared<std::pair<Budget::Grant, RowPage>>();
  auto& [grant, page] = *output;
  ASSIGN_OR_RETURN(grant, Admit(replies, limit * row_bytes));
  ASSIGN_OR_RETURN(const std::optional<Shard::Cursor> next,
                   shard.Scan(*table, cursor, limit, seen, page));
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

// A retry waits for the commit too, since its original may not have had one.
void RespondOnceCommitted(Durability& durability, absl::StatusOr<Rope> reply,
                          const Respond& respond) {
  if (!reply.ok()) return respond(reply);
  durability.Commit(
      [respond, reply = std::move(reply)](const absl::Status& committed) {
        if (committed.ok()) return respond(reply);
        respond(absl::UnknownError(
            absl::StrCat("the log is failing: ", committed.message())));
      });
}

}  // namespace

Service RowsService(Shard& shard, Durability& durability, Budget& replies,
                    RpcMetrics& metrics) {
  const auto write = [&](const char* path,
                         WriteKind kind) -> Service::value_type {
    const auto handler = [&shard, &durability, kind, own = metrics.Of(path)](
                             const Rope& request, const Respond& respond) {
      const absl::Status room = durability.CheckRoom();
      RespondOnceCommitted(durability,
                           room.ok() ? Write(shard, kind, own, request) : room,
                           respond);
    };
    return {path, {Role::kWriter, handler}};
  };
  const auto read = [&](const char* path,
                        auto* function) -> Service::value_type {
    const auto handler = [&shard, &replies, function, own = metrics.Of(path)](
                             const Rope& request, const Respond& respond) {
      respond(function(shard, replies, own, request));
    };
    return {path, {Role::kReader, handler}};
  };
  return {read(method::kPull, Pull), read(method::kScan, Scan),
          write(method::kPush, WriteKind::kPush),
          write(method::kAssign, WriteKind::kAssign),
          write(method::kErase, WriteKind::kErase)};
}

}  // namespace sherwood
