#include "server/service/write_methods.h"

#include "absl/container/flat_hash_set.h"
#include "proto/member_codec.h"
#include "proto/methods.h"
#include "proto/wire.h"
#include "server/service/batch.h"

namespace sherwood {
namespace {

constexpr uint64_t kMaxWaitMs = uint64_t{30} * 86400 * 1000;

// The parts point into the arrays.
struct DecodedWrite {
  v1::WriteRequest request;
  Batch batch;
  PooledArray<float> values;
  PooledArray<uint32_t> counts;
  std::vector<Shard::WritePart> parts;
};

absl::Status DecodeWrite(Shard& shard, WriteKind kind, const Rope& message,
                         DecodedWrite& write) {
  using Request = v1::WriteRequest;
  auto& [request, batch, values, counts, parts] = write;
  Rope key_bytes, count_bytes, value_bytes;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, request,
                         {{Request::kKeysFieldNumber, key_bytes},
                          {Request::kCountsFieldNumber, count_bytes},
                          {Request::kValuesFieldNumber, value_bytes}}));
  const bool is_push = kind == WriteKind::kPush;
  const bool has_values = kind != WriteKind::kErase;
  const bool has_counts = is_push && count_bytes.size() > 0;
  ASSIGN_OR_RETURN(batch, ReadBatch(shard, request, key_bytes, is_push));
  RETURN_IF_ERROR(
      CheckSize("values", value_bytes,
                has_values ? batch.value_count * sizeof(float) : 0));
  RETURN_IF_ERROR(
      CheckSize("counts", count_bytes,
                has_counts ? batch.keys.size() * sizeof(uint32_t) : 0));
  values = value_bytes.ToArray<float>();
  counts = count_bytes.ToArray<uint32_t>();

  absl::flat_hash_set<uint64_t> named;
  size_t key = 0;
  size_t value = 0;
  for (int i = 0; i < request.tables_size(); ++i) {
    const v1::TablePart& part = request.tables(i);
    if (!named.insert(part.table_id()).second)
      return Invalid("table '", batch.tables[i]->record.config.name,
                     "' appears twice");
    parts.push_back(
        {.table = batch.tables[i],
         .keys = batch.keys.span().subspan(key, part.key_count()),
         .values = has_values ? values.data() + value : nullptr,
         .counts = has_counts ? counts.data() + key : nullptr,
         .event_time = {part.event_time_us(), request.push_id() != 0
                                                  ? request.push_id()
                                                  : part.event_time_us()}});
    if (part.has_learning_rate())
      parts.back().learning_rate = part.learning_rate();
    key += part.key_count();
    value += size_t{part.key_count()} * batch.tables[i]->rows->dim();
  }
  return absl::OkStatus();
}

class WriteMethod {
 public:
  WriteMethod(Shard& shard, Durability& durability, RpcMetrics::Method metrics)
      : shard_(shard), durability_(durability), metrics_(std::move(metrics)) {}

  absl::StatusOr<Shard::Written> Write(WriteKind kind,
                                       const Rope& message) const {
    DecodedWrite write;
    RETURN_IF_ERROR(Begin(kind, message, write));
    const v1::WriteRequest& request = write.request;
    if (request.has_step()) return Invalid("only PushStep takes a step");
    if (request.writer() == 0 && request.sequence() != 0)
      return Invalid("a sequence number needs a writer");
    return shard_.Write(kind, {request.writer(), request.sequence()},
                        std::move(write.parts), write.batch.seen);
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
        StepPiece::Make(shard_, step.first_slot(), step.end_slot(), write.parts,
                        write.batch.seen, write.request.slot_map_epoch()));
    piece.step = step.number();
    piece.sequence = write.request.sequence();
    piece.deadline =
        SteadyClock::now() + std::chrono::milliseconds(step.wait_ms());
    groups.Push(
        FromProto(step.member()), std::move(piece),
        [this, respond](const auto& written) { Finish(written, respond); });
    return absl::OkStatus();
  }

  // A retry waits for the commit too, since its original may not have had one.
  void Finish(const absl::StatusOr<Shard::Written>& written,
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
    metrics_.CountKeys(write.batch.keys.size());
    return absl::OkStatus();
  }

  Rope ReplyFor(const Shard::Written& written) const {
    v1::WriteReply reply;
    AddFailures(written.failures, metrics_, reply);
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
    return Encode(reply,
                  {{v1::WriteReply::kTurnedAwayFieldNumber, turned_away}});
  }

  Shard& shard_;
  Durability& durability_;
  const RpcMetrics::Method metrics_;
};

}  // namespace

Service WriteMethods(Shard& shard, Durability& durability, Groups& groups,
                     RpcMetrics& metrics) {
  const auto write = [&](const char* path,
                         WriteKind kind) -> Service::value_type {
    return {path,
            {Role::kWriter,
             [kind, own = WriteMethod(shard, durability, metrics.Of(path))](
                 const Rope& request, const Respond& respond) {
               own.Finish(own.Write(kind, request), respond);
             }}};
  };
  const auto step = [&groups, own = WriteMethod(shard, durability,
                                                metrics.Of(method::kPushStep))](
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
