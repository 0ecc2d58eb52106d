#include "server/service/write_methods.h"

#include "absl/container/flat_hash_set.h"
#include "batch/merger.h"
#include "core/half.h"
#include "proto/member_codec.h"
#include "proto/methods.h"
#include "proto/table_codec.h"
#include "proto/wire.h"
#include "server/service/rows_request.h"
#include "server/service/spill_report.h"

namespace sherwood {
namespace {

constexpr uint64_t kMaxWaitMs = uint64_t{30} * 86400 * 1000;

struct DecodedWrite {
  v1::WriteRequest request;
  std::vector<SlotMark> seen;
  std::vector<Catalog::Table> tables;
  std::vector<WritePart> parts;
  Batch batch;
  size_t key_count = 0;  // It includes repeats.
};

PooledArray<float> ToFloats(Dtype dtype, const Rope& bytes) {
  if (dtype == Dtype::kFloat32) return bytes.ToArray<float>();
  const PooledArray<uint16_t> halves = bytes.ToArray<uint16_t>();
  PooledArray<float> values(halves.size());
  Widen(dtype, halves.data(), values.span());
  return values;
}

absl::StatusOr<std::vector<WritePart>> PartsOf(
    const v1::WriteRequest& request, std::span<const Catalog::Table> tables) {
  absl::flat_hash_set<uint64_t> named(tables.size());
  std::vector<WritePart> parts;
  parts.reserve(tables.size());
  for (const v1::TablePart& part : request.tables()) {
    const Catalog::Table& table = tables[parts.size()];
    if (!named.insert(part.table_id()).second)
      return Invalid("table '", table->record.config.name, "' appears twice");
    const uint64_t push =
        request.push_id() != 0 ? request.push_id() : part.event_time_us();
    parts.push_back({table,
                     part.has_learning_rate()
                         ? std::optional(part.learning_rate())
                         : std::nullopt,
                     {part.event_time_us(), push}});
  }
  return parts;
}

absl::Status DecodeWrite(Shard& shard, WriteKind kind, const Rope& message,
                         DecodedWrite& write) {
  using Request = v1::WriteRequest;
  Request& request = write.request;
  KeyFields keys;
  Rope counts, values;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, request,
                         {{Request::kKeysFieldNumber, keys.keys},
                          {Request::kRoutedKeysFieldNumber, keys.routed_keys},
                          {Request::kKeyTablesFieldNumber, keys.key_tables},
                          {Request::kCountsFieldNumber, counts},
                          {Request::kValuesFieldNumber, values}}));
  ASSIGN_OR_RETURN(const Dtype dtype, FromProto(request.dtype()));
  if (dtype != Dtype::kFloat32 && kind != WriteKind::kPush)
    return Invalid("only a push takes 16-bit values");
  ASSIGN_OR_RETURN(write.seen, CheckRouting(shard, request.slot_map_epoch(),
                                            request.seen()));
  std::vector<Catalog::Table>& tables = write.tables;
  const auto open = [&](uint64_t id) -> absl::StatusOr<const TableConfig*> {
    ASSIGN_OR_RETURN(tables.emplace_back(), shard.catalog().FindLoaded(id));
    return &tables.back()->record.config;
  };
  ASSIGN_OR_RETURN(RowsRequest read,
                   RowsRequest::Read(request.tables(), keys, kind, open));
  const bool has_counts = kind == WriteKind::kPush && counts.size() > 0;
  RETURN_IF_ERROR(
      CheckSize("values", values, read.value_count * BytesOf(dtype)));
  RETURN_IF_ERROR(CheckSize(
      "counts", counts, has_counts ? read.key_count * sizeof(uint32_t) : 0));
  if (read.value_count * sizeof(float) > kMaxMessageBytes)
    return Invalid("the values have over ", kMaxMessageBytes,
                   " bytes as float32");
  ASSIGN_OR_RETURN(write.parts, PartsOf(request, tables));
  RETURN_IF_ERROR(
      read.TakeKeys(keys, shard.slot_count(), /*must_be_distinct=*/true));
  write.key_count = read.key_count;
  write.batch = {
      read.routed, ToFloats(dtype, values),
      has_counts ? counts.ToArray<uint32_t>() : PooledArray<uint32_t>()};
  if (read.plan)
    write.batch = Merge(kind, *read.plan, write.batch.values.data(),
                        write.batch.counts.data());
  return absl::OkStatus();
}

class WriteMethod {
 public:
  WriteMethod(Engine& engine, Durability& durability,
              RpcMetrics::Method metrics, bool may_wait)
      : engine_(engine),
        shard_(engine.shard()),
        durability_(durability),
        metrics_(std::move(metrics)),
        may_wait_(may_wait) {}

  absl::StatusOr<Written> Write(WriteKind kind, const Rope& message) const {
    DecodedWrite write;
    RETURN_IF_ERROR(Begin(kind, message, write));
    const v1::WriteRequest& request = write.request;
    if (request.has_step()) return Invalid("only PushStep takes a step");
    if (request.writer() == 0 && request.sequence() != 0)
      return Invalid("a sequence number needs a writer");
    RETURN_IF_ERROR(engine_.Check(kind, write.parts, write.batch));
    return engine_.Write(kind, {request.writer(), request.sequence()},
                         write.parts, write.batch, write.seen);
  }

  // If this fails, it has not responded.
  absl::Status PushStep(Groups& groups, const Rope& message,
                        const Respond& respond) const {
    DecodedWrite write;
    RETURN_IF_ERROR(Begin(WriteKind::kPush, message, write));
    const v1::Step& step = write.request.step();
    if (step.wait_ms() > kMaxWaitMs)
      return Invalid("a step waits for at most 30 days");
    ASSIGN_OR_RETURN(
        StepPiece piece,
        StepPiece::Make(engine_, step.first_slot(), step.end_slot(),
                        write.parts, std::move(write.batch), write.seen,
                        write.request.slot_map_epoch()));
    piece.step = step.number();
    piece.sequence = write.request.sequence();
    piece.deadline =
        SteadyClock::now() + std::chrono::milliseconds(step.wait_ms());
    // The step may outlast this copy of the handler.
    groups.Push(
        FromProto(step.member()), std::move(piece),
        [*this, respond](const auto& written) { Finish(written, respond); });
    return absl::OkStatus();
  }

  // A retry waits for the commit too, since its original may not have had one.
  void Finish(const absl::StatusOr<Written>& written,
              const Respond& respond) const {
    if (!written.ok()) return respond(written.status());
    durability_.Commit(*written, [respond, reply = ReplyFor(*written)](
                                     const absl::Status& committed) {
      if (committed.ok()) return respond(reply);
      respond(AfterCommit(committed));
    });
  }

 private:
  absl::Status Begin(WriteKind kind, const Rope& message,
                     DecodedWrite& write) const {
    RETURN_IF_ERROR(
        durability_.CheckRoom(message.size(), kind == WriteKind::kErase));
    RETURN_IF_ERROR(DecodeWrite(shard_, kind, message, write));
    if (!may_wait_ &&
        engine_.MayWaitForDisk(
            write.request.has_step() ? Engine::kStep : Engine::kWrite,
            write.tables, *write.batch.routed))
      return ColdReads::Pending();
    // The log holds 16-bit values widened.
    if (write.request.dtype() != v1::DTYPE_FLOAT32)
      RETURN_IF_ERROR(
          durability_.CheckRoom(write.batch.values.size() * sizeof(uint16_t),
                                /*removes_rows=*/false));
    metrics_.CountKeys(write.key_count);
    return absl::OkStatus();
  }

  Rope ReplyFor(const Written& written) const {
    v1::WriteReply reply;
    AddFailures(written.failures, metrics_, *reply.mutable_failures());
    for (const SlotMark& mark : written.applied)
      AddMark(*reply.mutable_applied(), mark);
    reply.set_overflowed(written.overflowed);
    reply.set_time_us(shard_.now_us());
    Rope turned_away;
    for (const std::vector<Key>& keys : written.turned_away) {
      reply.add_turned_away_counts(static_cast<uint32_t>(keys.size()));
      const auto copy = std::make_shared<const std::vector<Key>>(keys);
      turned_away.Append(std::span(*copy), copy);
    }
    if (turned_away.size() > 0) ExplainFullness(engine_, reply);
    return Encode(reply,
                  {{v1::WriteReply::kTurnedAwayFieldNumber, turned_away}});
  }

  Engine& engine_;
  Shard& shard_;
  Durability& durability_;
  const RpcMetrics::Method metrics_;
  const bool may_wait_;
};

}  // namespace

Service WriteMethods(Engine& engine, Durability& durability, Groups& groups,
                     RpcMetrics& metrics, bool may_wait) {
  const auto write = [&](const char* path,
                         WriteKind kind) -> Service::value_type {
    return {
        path,
        {Role::kWriter, [kind, own = WriteMethod(engine, durability,
                                                 metrics.Of(path), may_wait)](
                            const Rope& request, const Respond& respond) {
           own.Finish(own.Write(kind, request), respond);
         }}};
  };
  const auto step = [&groups, own = WriteMethod(engine, durability,
                                                metrics.Of(method::kPushStep),
                                                may_wait)](
                        const Rope& request, const Respond& respond) {
    if (const absl::Status status = own.PushStep(groups, request, respond);
        !status.ok())
      respond(status);
  };
  return {write(method::kPush, WriteKind::kPush),
          write(method::kAssign, WriteKind::kAssign),
          write(method::kErase, WriteKind::kErase),
          {method::kPushStep, {Role::kWriter, step}}};
}

}  // namespace sherwood
