#include "client/calls/write_call.h"

#include "client/calls/bags.h"
#include "core/finite.h"
#include "core/settings.h"
#include "proto/methods.h"
#include "proto/wire.h"

namespace sherwood::internal {
namespace {

absl::Status Check(const PushBatch& batch, uint32_t dim,
                   std::optional<float> learning_rate) {
  const size_t counts = batch.options.counts.size();
  if (counts > 0 && counts != batch.keys.size())
    return Invalid("there are ", counts, " counts for ", batch.keys.size(),
                   " keys");
  RETURN_IF_ERROR(CheckLearningRate(batch.options.learning_rate));
  if (batch.options.learning_rate != learning_rate)
    return Invalid("its batches have different learning rates");
  return CheckBags(batch.options.bags, batch.keys.size(),
                   batch.gradients.size(), dim);
}

absl::StatusOr<std::shared_ptr<const MergedWrite>> Merge(
    WriteKind kind, const TableBatches& group,
    std::span<const PushBatch> batches, uint32_t slots) {
  const TableConfig& config = group.record->config;
  const uint32_t dim = kind == WriteKind::kErase ? 0 : config.dim;
  bool counted = false;
  for (const size_t i : group.batches) {
    RETURN_IF_ERROR(InTable(
        *group.record, Check(batches[i], dim,
                             batches[group.batches[0]].options.learning_rate)));
    counted |= !batches[i].options.counts.empty();
  }
  auto merged =
      std::make_shared<MergedWrite>(kind, group.keys, dim, slots, counted);
  for (const size_t i : group.batches) {
    const float* rows = batches[i].gradients.data();
    const std::span<const uint32_t> counts = batches[i].options.counts;
    ForEachKey(batches[i].options.bags, batches[i].keys.size(),
               [&](size_t bag, size_t key, float scale) {
                 merged->Add(rows + bag * dim, counts.empty() ? 1 : counts[key],
                             scale);
               });
  }
  RETURN_IF_ERROR(
      CheckFinite(config.name, merged->keys(), merged->values(), dim));
  return merged;
}

const char* MethodFor(WriteKind kind) {
  if (kind == WriteKind::kPush) return method::kPush;
  return kind == WriteKind::kAssign ? method::kAssign : method::kErase;
}

const char* ToString(Outcome outcome) {
  if (outcome == Outcome::kNotApplied) return "the write was not applied";
  return outcome == Outcome::kUnknown
             ? "it is unknown how much of the write was applied"
             : "the write was partly applied";
}

}  // namespace

absl::StatusOr<std::shared_ptr<WriteCall>> WriteCall::Prepare(
    std::shared_ptr<Cluster> cluster, WriteKind kind,
    std::span<const PushBatch> batches) {
  ASSIGN_OR_RETURN(const std::vector<TableBatches> groups,
                   GroupByTable(*cluster, batches));
  auto call = MakeForkSafe<WriteCall>();
  for (const TableBatches& group : groups) {
    ASSIGN_OR_RETURN(auto merged,
                     Merge(kind, group, batches, cluster->slot_map.slots()));
    call->records_.push_back(group.record);
    call->tables_.push_back(
        {std::move(merged), batches[group.batches[0]].options.learning_rate});
  }
  call->cluster_ = std::move(cluster);
  call->kind_ = kind;
  call->Cut();
  return call;
}

void WriteCall::Cut() {
  std::vector<TableLoad> loads;
  for (size_t i = 0; i < tables_.size(); ++i) {
    const size_t dim = kind_ == WriteKind::kErase ? 0 : records_[i]->config.dim;
    loads.push_back({&tables_[i].merged->routed(),
                     sizeof(Key) + sizeof(uint32_t) + dim * sizeof(float)});
  }
  pieces_ =
      CutIntoPieces(loads, cluster_->slot_map, kPieceBytes, kMaxBulkBytes);
  progress_.resize(pieces_.size());
  for (size_t i = 0; i < pieces_.size(); ++i) {
    exchanges_.push_back(
        {.channel = cluster_->shards[pieces_[i].shard].get(),
         .method = MethodFor(kind_),
         .request = [this, i] { return Request(i); },
         .on_reply = [this, i](const Rope& reply) { return Receive(i, reply); },
         .is_write = true});
  }
}

absl::Status WriteCall::Run(SteadyClock::time_point deadline) {
  const auto came_after = [this](SteadyClock::time_point restored) {
    return restored < issued_ && outcome() == Outcome::kNotApplied;
  };
  absl::Status status =
      RunCall(*cluster_, records_, exchanges_, deadline, came_after);
  if (status.ok()) {
    tables_.clear();
    uint64_t turned_away = 0;
    for (const Progress& piece : progress_) turned_away += piece.turned_away;
    if (turned_away == 0) return status;
    status = absl::ResourceExhaustedError(absl::StrCat(
        "the servers had no memory for ", turned_away, " new rows"));
  }
  return {status.code(),
          absl::StrCat(status.message(), " (", ToString(outcome()), ")")};
}

Outcome WriteCall::outcome() const {
  bool all = true;
  bool some = false;
  for (size_t i = 0; i < exchanges_.size(); ++i) {
    const bool acknowledged = exchanges_[i].status.ok();
    if (!acknowledged && exchanges_[i].unanswered) return Outcome::kUnknown;
    all &= acknowledged && progress_[i].turned_away == 0;
    some |= progress_[i].some_applied;
  }
  if (all) return Outcome::kApplied;
  return some ? Outcome::kPartlyApplied : Outcome::kNotApplied;
}

uint64_t WriteCall::overflowed_rows() const {
  uint64_t rows = 0;
  for (const Progress& piece : progress_) rows += piece.overflowed;
  return rows;
}

Rope WriteCall::Request(size_t piece) {
  WriterPool::Lease& id = progress_[piece].id;
  if (id == nullptr) id = cluster_->writers.Take();
  using Message = v1::WriteRequest;
  Message request;
  progress_[piece].seen = AddRouting(*cluster_, pieces_[piece].slots, request);
  request.set_writer(id->writer);
  request.set_sequence(id->sequence);

  const std::vector<Piece::Segment>& segments = pieces_[piece].segments;
  const bool counted = std::ranges::any_of(segments, [&](const auto& s) {
    return !tables_[s.table].merged->counts().empty();
  });
  Rope keys, counts, values;
  for (const Piece::Segment& segment : segments) {
    const auto& [merged, learning_rate] = tables_[segment.table];
    v1::TablePart& part =
        AddSegment(*records_[segment.table], segment, request);
    if (learning_rate) part.set_learning_rate(*learning_rate);
    const size_t dim = merged->values().size() / merged->keys().size();
    keys.Append(merged->keys().subspan(segment.begin, segment.size()), merged);
    values.Append(
        merged->values().subspan(segment.begin * dim, segment.size() * dim),
        merged);
    if (!merged->counts().empty()) {
      counts.Append(merged->counts().subspan(segment.begin, segment.size()),
                    merged);
    } else if (counted) {
      const auto ones =
          std::make_shared<const std::vector<uint32_t>>(segment.size(), 1);
      counts.Append(std::span(*ones), ones);
    }
  }
  return Encode(request, {{Message::kKeysFieldNumber, keys},
                          {Message::kCountsFieldNumber, counts},
                          {Message::kValuesFieldNumber, values}});
}

absl::Status WriteCall::Receive(size_t piece, const Rope& message) {
  // If the reply cannot be read, it is as good as none.
  const bool unanswered = std::exchange(exchanges_[piece].unanswered, true);
  v1::WriteReply reply;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, reply));
  ASSIGN_OR_RETURN(const std::vector<SlotMark> applied,
                   FromProto(reply.applied(), cluster_->slot_map.slots()));
  exchanges_[piece].unanswered = unanswered;

  cluster_->acknowledged.Add(applied, progress_[piece].seen);
  cluster_->writers.SetServerTime(reply.time_us());
  Progress& progress = progress_[piece];
  progress.some_applied |= !applied.empty();
  progress.overflowed = reply.overflowed();
  progress.turned_away = reply.turned_away();
  RETURN_IF_ERROR(StatusOf(reply.failures()));
  progress.id = nullptr;
  return absl::OkStatus();
}

}  // namespace sherwood::internal
