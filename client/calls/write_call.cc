#include "client/calls/write_call.h"

#include <numeric>
#include <utility>

#include "batch/finite.h"
#include "batch/merger.h"
#include "core/bags.h"
#include "core/half.h"
#include "core/settings.h"
#include "proto/member_codec.h"
#include "proto/methods.h"
#include "proto/wire.h"

namespace sherwood::internal {
namespace {

// Returns 0 if the batch has no event time.
uint64_t EventTimeUs(const PushBatch& batch) {
  const auto time = batch.options.event_time.value_or(
      std::chrono::system_clock::time_point());
  return std::max<int64_t>(
      time.time_since_epoch() / std::chrono::microseconds(1), 0);
}

absl::Status Check(const PushBatch& batch, uint32_t dim,
                   std::optional<float> learning_rate) {
  const size_t counts = batch.options.counts.size();
  if (counts > 0 && counts != batch.keys.size())
    return Invalid("there are ", counts, " counts for ", batch.keys.size(),
                   " keys");
  RETURN_IF_ERROR(CheckLearningRate(batch.options.learning_rate));
  if (batch.options.learning_rate != learning_rate)
    return Invalid("its batches have different learning rates");
  if (batch.options.event_time && EventTimeUs(batch) == 0)
    return Invalid("the event time must be after 1970");
  return CheckBags(batch.options.bags, batch.keys.size(),
                   batch.gradients.size(), dim);
}

absl::StatusOr<Batch> MergeBatches(Cluster& cluster, WriteKind kind,
                                   std::span<const TableBatches> groups,
                                   std::span<const PushBatch> batches) {
  std::vector<TableKeys> keys;
  bool has_counts = false;
  for (const TableBatches& group : groups) {
    const uint32_t width =
        kind == WriteKind::kErase ? 0 : group.record->config.dim;
    const auto learning_rate = batches[group.batches[0]].options.learning_rate;
    for (const size_t i : group.batches) {
      RETURN_IF_ERROR(
          InTable(*group.record, Check(batches[i], width, learning_rate)));
      has_counts |= !batches[i].options.counts.empty();
    }
    keys.push_back({group.keys, width});
  }

  const auto plan = cluster.recent_plans.TakeOrMake(keys, cluster.slots);
  Merger merger(kind, *plan, has_counts);
  for (size_t table = 0; table < groups.size(); ++table) {
    for (const size_t i : groups[table].batches) {
      const PushBatch& batch = batches[i];
      const float* const rows = batch.gradients.data();
      const size_t width = keys[table].width;
      const std::span<const uint32_t> counts = batch.options.counts;
      merger.Add(table, [&](auto add) {
        ForEachKey(batch.options.bags, batch.keys.size(),
                   [=](size_t bag, size_t key, float scale) {
                     add(rows + bag * width, counts.empty() ? 1 : counts[key],
                         scale);
                   });
      });
    }
  }
  return std::move(merger).Finish();
}

const char* MethodFor(WriteKind kind) {
  if (kind == WriteKind::kPush) return method::kPush;
  return kind == WriteKind::kAssign ? method::kAssign : method::kErase;
}

absl::StatusOr<std::vector<std::vector<Key>>> ReadTurnedAway(
    size_t table_count, const v1::WriteReply& reply, const Rope& keys) {
  std::vector<std::vector<Key>> by_table(keys.size() > 0 ? table_count : 0);
  if (by_table.empty()) return by_table;
  const auto& counts = reply.turned_away_counts();
  if (std::cmp_not_equal(counts.size(), by_table.size()) ||
      std::accumulate(counts.begin(), counts.end(), size_t{0}) * sizeof(Key) !=
          keys.size())
    return WrongReplySize();
  RopeReader reader(keys);
  for (int i = 0; std::vector<Key> & own : by_table) {
    own.resize(counts[i++]);
    reader.Read(own.data(), own.size() * sizeof(Key));
  }
  return by_table;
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
    std::span<const PushBatch> batches, std::optional<StepOf> step) {
  // A follower would say the same, but one that is dead would leave a doubt.
  if (cluster->router->followers() != nullptr)
    return absl::FailedPreconditionError(
        "the client is connected to a follower, which is read-only");
  ASSIGN_OR_RETURN(const std::vector<TableBatches> groups,
                   GroupByTable(*cluster, batches));
  ASSIGN_OR_RETURN(Batch batch, MergeBatches(*cluster, kind, groups, batches));
  auto call = MakeForkSafe<WriteCall>();
  const bool is_push = kind == WriteKind::kPush;
  if (is_push) call->dtype_ = cluster->options.gradient_dtype;
  std::vector<ValueLimit> limits;
  for (const TableBatches& group : groups) {
    const TableConfig& config = group.record->config;
    limits.push_back({config.name, is_push ? call->dtype_ : config.dtype});
    uint64_t event_time_us = 0;
    for (const size_t i : group.batches)
      event_time_us = std::max(event_time_us, EventTimeUs(batches[i]));
    call->records_.push_back(group.record);
    call->options_.push_back(
        {batches[group.batches[0]].options.learning_rate, event_time_us});
  }
  RETURN_IF_ERROR(CheckFinite(limits, *batch.routed, batch.values.span()));
  PooledArray<uint16_t> halves;
  if (call->dtype_ != Dtype::kFloat32) {
    halves = PooledArray<uint16_t>(batch.values.size());
    Narrow(call->dtype_, std::exchange(batch.values, {}).span(), halves.data());
  }
  call->payload_ = std::make_shared<const Payload>(
      Payload{std::move(batch), std::move(halves)});
  call->routes_ = cluster->router->routes();
  call->cluster_ = std::move(cluster);
  call->kind_ = kind;
  call->step_ = std::move(step);
  RETURN_IF_ERROR(call->Cut());
  return call;
}

absl::Status WriteCall::Cut() {
  // A server reads the row of each cold key that it erases.
  std::vector<uint32_t> unsent_widths;
  if (kind_ == WriteKind::kErase) {
    for (const Record& record : records_)
      unsent_widths.push_back(record->config.dim);
  }
  std::vector<Piece> pieces = CutIntoPieces(
      *payload_->batch.routed, routes_->map,
      std::min(kPieceBytes, step_ ? step_->piece_bytes : SIZE_MAX),
      kMaxBulkBytes, /*every_slot=*/step_.has_value(), unsent_widths);
  if (step_ &&
      std::ranges::adjacent_find(pieces, {}, &Piece::slots) != pieces.end())
    return Invalid(
        "a worker's part in a step has at most ", kMaxBulkBytes >> 20,
        " MiB for each slot: push less, or make the cluster with more --slots");
  for (Piece& piece : pieces) Add(std::move(piece), {}, false);
  return absl::OkStatus();
}

void WriteCall::Add(Piece piece, Progress progress, bool unanswered) {
  const size_t i = pieces_.size();
  const Channel* channel = routes_->shards[piece.shard].get();
  pieces_.push_back(std::move(piece));
  progress_.push_back(std::move(progress));
  exchanges_.push_back(
      {.channel = step_ ? step_->channels->Of(*channel) : channel,
       .method = step_ ? method::kPushStep : MethodFor(kind_),
       .request = [this, i] { return Request(i); },
       .on_reply = [this, i](const Rope& reply) { return Receive(i, reply); },
       .is_write = true,
       .is_held = step_.has_value(),
       .unanswered = unanswered});
}

// Cuts the pieces again for a new slot map. A slot knows a retry by its writer,
// so the parts of a piece keep the piece's writer. A slot knows a step by its
// number, and a step's pieces must be runs of slots, so a step is cut and sent
// again in full.
void WriteCall::Reroute(SharedRoutes routes) {
  const bool was_sent = outcome() != Outcome::kNotApplied;
  routes_ = std::move(routes);
  std::vector<Piece> pieces = std::exchange(pieces_, {});
  std::vector<Progress> progress = std::exchange(progress_, {});
  const std::vector<Exchange> exchanges = std::exchange(exchanges_, {});
  if (step_) {
    Cut().IgnoreError();  // It has fitted before.
    for (Exchange& exchange : exchanges_) exchange.unanswered = was_sent;
    return;
  }
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (exchanges[i].status.ok()) {
      pieces_.push_back(std::move(pieces[i]));
      progress_.push_back(std::move(progress[i]));
      exchanges_.push_back({.status = absl::OkStatus()});
      continue;
    }
    for (Piece& part : Split(pieces[i], *payload_->batch.routed, routes_->map))
      Add(std::move(part),
          {.id = progress[i].id, .some_applied = progress[i].some_applied},
          exchanges[i].unanswered);
  }
}

// Slots remember a piece for kRetryWindow. After that they refuse it, but can
// tell its age only by clocks that may have been set since. A step is known by
// its number.
absl::Status WriteCall::SendWhileRemembered() {
  const auto came_after = [this](SteadyClock::time_point restored) {
    return restored < issued_ && outcome() == Outcome::kNotApplied;
  };
  while (true) {
    const auto now = SteadyClock::now();
    const auto forgotten = step_ || acknowledged_
                               ? SteadyClock::time_point::max()
                               : first_sent_.value_or(now) + kRetryWindow;
    if (now >= forgotten)
      return absl::AbortedError(
          "the write was first sent over an hour ago, too long to tell if it "
          "was applied");
    absl::Status status = cluster_->Rerouting([&](const SharedRoutes& routes) {
      if (routes != routes_ && !acknowledged_) Reroute(routes);
      return RunCall(*cluster_, routes_, records_, exchanges_,
                     std::min(deadline_, forgotten), came_after);
    });
    if (!absl::IsDeadlineExceeded(status) || deadline_ <= forgotten)
      return status;
  }
}

absl::Status WriteCall::Run(SteadyClock::time_point deadline) {
  deadline_ = deadline;
  absl::Status status = SendWhileRemembered();
  if (status.ok()) {
    payload_ = nullptr;
    acknowledged_ = true;
    status = CheckNoneTurnedAway();
    if (status.ok()) return status;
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
    all &= acknowledged && progress_[i].turned_away.empty();
    size_t kept = pieces_[i].key_count();
    for (const std::vector<Key>& keys : progress_[i].turned_away)
      kept -= keys.size();
    some |= progress_[i].some_applied && kept > 0;
  }
  if (all) return Outcome::kApplied;
  return some ? Outcome::kPartlyApplied : Outcome::kNotApplied;
}

uint64_t WriteCall::overflowed_rows() const {
  uint64_t rows = 0;
  for (const Progress& piece : progress_) rows += piece.overflowed;
  return rows;
}

std::map<std::string, std::vector<Key>> WriteCall::turned_away() const {
  std::map<std::string, std::vector<Key>> by_name;
  for (const Progress& piece : progress_) {
    for (size_t table = 0; table < piece.turned_away.size(); ++table) {
      const std::vector<Key>& keys = piece.turned_away[table];
      if (!keys.empty())
        std::ranges::copy(
            keys, std::back_inserter(
                      by_name[records_[piece.named[table]]->config.name]));
    }
  }
  return by_name;
}

absl::Status WriteCall::CheckNoneTurnedAway() const {
  const auto by_name = turned_away();
  if (by_name.empty()) return absl::OkStatus();
  size_t count = 0;
  for (const auto& [table, keys] : by_name) count += keys.size();
  const auto& [table, keys] = *by_name.begin();
  const std::string what =
      absl::StrCat("turned away ", count, count == 1 ? " new key" : " new keys",
                   ", such as ", keys[0], " of table '", table, "': ");
  const auto why = why_full_.find(table);
  return absl::ResourceExhaustedError(
      why == why_full_.end()
          ? absl::StrCat("the servers are at their memory limit, and ", what,
                         "give it an eviction policy, or raise --memory-limit")
          : absl::StrCat("the servers have no room to spill, and ", what,
                         why->second,
                         ", or give the table an eviction policy"));
}

void WriteCall::AddStep(const Piece& piece, const StepOf& of,
                        v1::Step& step) const {
  using std::chrono::milliseconds;
  *step.mutable_member() = ToProto(of.member);
  step.set_number(of.number);
  step.set_first_slot(piece.slots.front());
  step.set_end_slot(piece.slots.back() + 1);
  // The server gives up first, since it knows who is missing.
  const milliseconds margin =
      std::min(cluster_->options.timeout / 4, milliseconds(1000));
  step.set_wait_ms(std::max<int64_t>(
      (deadline_ - margin - SteadyClock::now()) / milliseconds(1), 0));
}

Rope WriteCall::Request(size_t piece) {
  std::shared_ptr<WriterPool::Id>& id = progress_[piece].id;
  if (id == nullptr) id = cluster_->writers.Take();
  if (!first_sent_) first_sent_ = SteadyClock::now();
  using Message = v1::WriteRequest;
  Message request;
  progress_[piece].seen =
      AddRouting(*cluster_, *routes_, pieces_[piece].slots, request);
  request.set_writer(id->writer);
  request.set_sequence(id->sequence);
  if (step_) AddStep(pieces_[piece], *step_, *request.mutable_step());

  request.set_dtype(static_cast<v1::Dtype>(dtype_));

  const Piece& own = pieces_[piece];
  const auto& [batch, halves] = *payload_;
  auto [named, tables] =
      AddTables(records_, batch.routed, own, *request.mutable_tables());
  for (int i = 0; const TableIndex table : named) {
    const auto& [learning_rate, event_time_us] = options_[table];
    v1::TablePart& part = *request.mutable_tables(i++);
    if (learning_rate) part.set_learning_rate(*learning_rate);
    part.set_event_time_us(event_time_us);
    if (event_time_us != 0) request.set_push_id(push_id_);
  }
  Rope keys = KeysOf(own, batch.routed->keys, payload_);
  progress_[piece].named = std::move(named);
  Rope counts =
      batch.counts.size() > 0 ? KeysOf(own, batch.counts, payload_) : Rope();
  const auto all_values = dtype_ == Dtype::kFloat32
                              ? std::as_bytes(batch.values.span())
                              : std::as_bytes(halves.span());
  Rope values;
  for (const Piece::Run& run : own.runs)
    values.Append(all_values.subspan(run.first.value * BytesOf(dtype_),
                                     run.value_count() * BytesOf(dtype_)),
                  payload_);
  return Encode(request, {{Message::kRoutedKeysFieldNumber, keys},
                          {Message::kKeyTablesFieldNumber, tables},
                          {Message::kCountsFieldNumber, counts},
                          {Message::kValuesFieldNumber, values}});
}

absl::Status WriteCall::Receive(size_t piece, const Rope& message) {
  // If the reply cannot be read, it is as good as none.
  const bool unanswered = std::exchange(exchanges_[piece].unanswered, true);
  v1::WriteReply reply;
  Rope keys;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, reply,
                         {{v1::WriteReply::kTurnedAwayFieldNumber, keys}}));
  ASSIGN_OR_RETURN(progress_[piece].turned_away,
                   ReadTurnedAway(progress_[piece].named.size(), reply, keys));
  ASSIGN_OR_RETURN(const std::vector<SlotMark> applied,
                   FromProto(reply.applied(), cluster_->slots));
  exchanges_[piece].unanswered = unanswered;

  cluster_->acknowledged.Add(applied, progress_[piece].seen);
  cluster_->writers.SetServerTime(reply.time_us());
  Progress& progress = progress_[piece];
  progress.some_applied |= !applied.empty();
  progress.overflowed = reply.overflowed();
  for (size_t table = 0; table < progress.turned_away.size(); ++table) {
    const TableRecord& record = *records_[progress.named[table]];
    if (!progress.turned_away[table].empty() &&
        std::ranges::count(reply.full_table_ids(), record.id) > 0)
      why_full_[record.config.name] = reply.why_full();
  }

  RETURN_IF_ERROR(StatusOf(reply.failures()));
  progress.id = nullptr;
  return absl::OkStatus();
}

}  // namespace sherwood::internal
