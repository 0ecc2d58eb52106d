#include "client/calls/pull_call.h"

#include <map>
#include <set>

#include "core/bags.h"
#include "core/half.h"
#include "proto/methods.h"
#include "proto/wire.h"

namespace sherwood::internal {
namespace {

// Finds the shards whose replies are of several versions, and has all their
// exchanges run again. Returns whether there are any.
bool RepeatIfMixed(std::span<Exchange> exchanges,
                   std::span<const uint64_t> versions) {
  if (std::ranges::count(versions, 0) == std::ssize(versions)) return false;
  std::map<const Channel*, std::set<uint64_t>> of_shard;
  for (size_t i = 0; i < exchanges.size(); ++i)
    of_shard[exchanges[i].channel].insert(versions[i]);
  bool some = false;
  for (Exchange& exchange : exchanges) {
    if (of_shard[exchange.channel].size() == 1) continue;
    exchange.status = absl::AbortedError("the follower has replaced a table");
    some = true;
  }
  return some;
}

}  // namespace

absl::StatusOr<PullCall::Output> PullCall::OutputOf(const PullBatch& batch) {
  const size_t flags = batch.options.found.size();
  if (flags > 0 && flags != batch.keys.size())
    return Invalid("there are ", flags, " found flags for ", batch.keys.size(),
                   " keys");
  RETURN_IF_ERROR(CheckBags(batch.options.bags, batch.keys.size(),
                            batch.rows.size(), batch.table.dim()));
  return Output{batch.keys.size(), batch.rows, batch.options};
}

absl::StatusOr<PullCall::Output> PullCall::OutputOf(const WireBatch& batch) {
  return Output{.key_count = batch.keys.size(), .wire_rows = batch.rows};
}

absl::StatusOr<std::vector<PullBatch>> PullCall::TakePooled(
    const Cluster& cluster, std::span<const PullBatch> batches) {
  std::vector<PullBatch> taken, rest;
  for (const PullBatch& batch : batches)
    (OutputOf(batch).ok() && PooledPull::Takes(batch) ? taken : rest)
        .push_back(batch);
  ASSIGN_OR_RETURN(const std::vector<TableBatches> groups,
                   GroupByTable<PullBatch>(cluster, taken));
  for (const TableBatches& group : groups) {
    for (const size_t i : group.batches) pooled_.Add(taken[i], records_.size());
    records_.push_back(group.record);
  }
  return rest;
}

template <typename Batch>
absl::StatusOr<std::unique_ptr<PullCall>> PullCall::Prepare(
    std::shared_ptr<Cluster> cluster, std::span<const Batch> batches,
    PullMode mode) {
  auto call = std::make_unique<PullCall>();
  call->mode_ = mode;
  std::vector<Batch> rest;
  if constexpr (std::is_same_v<Batch, PullBatch>) {
    if (cluster->options.pool_on_servers) {
      ASSIGN_OR_RETURN(rest, call->TakePooled(*cluster, batches));
      batches = rest;
    }
  }
  ASSIGN_OR_RETURN(const std::vector<TableBatches> groups,
                   GroupByTable(*cluster, batches));
  std::vector<TableKeys> keys;
  for (const TableBatches& group : groups) {
    std::vector<Output>& outputs = call->outputs_.emplace_back();
    for (const size_t i : group.batches) {
      const absl::StatusOr<Output> output = OutputOf(batches[i]);
      RETURN_IF_ERROR(InTable(*group.record, output.status()));
      outputs.push_back(*output);
      call->report_found_ |= !output->options.found.empty();
    }
    call->records_.push_back(group.record);
    keys.push_back({group.keys, group.record->config.dim});
  }
  call->plan_ = std::make_shared<const KeyPlan>(keys, cluster->slots);
  if (mode == PullMode::kTraining) cluster->recent_plans.Keep(call->plan_);
  if (std::is_same_v<Batch, WireBatch>)
    call->staged_dtype_ = cluster->options.wire_dtype;
  call->cluster_ = std::move(cluster);
  return call;
}

template absl::StatusOr<std::unique_ptr<PullCall>> PullCall::Prepare(
    std::shared_ptr<Cluster>, std::span<const PullBatch>, PullMode);

Dtype WireTypeOf(const Client& client) {
  return Internals::Of(client).cluster->options.wire_dtype;
}

absl::Status PullInWireType(const Client& client,
                            std::span<const WireBatch> batches, PullMode mode) {
  const std::shared_ptr<Cluster>& cluster = Internals::Of(client).cluster;
  ASSIGN_OR_RETURN(const auto call, PullCall::Prepare(cluster, batches, mode));
  return call->Run(cluster->Deadline());
}

absl::Status PullCall::Run(SteadyClock::time_point deadline) {
  const RoutedKeys& routed = *plan_->routed();
  staged_ =
      PooledArray<std::byte>(routed.value_count() * BytesOf(staged_dtype_));
  if (report_found_) found_ = PooledArray<uint8_t>(routed.keys.size());
  RETURN_IF_ERROR(cluster_->Rerouting(
      [&](const SharedRoutes& routes) { return Run(routes, deadline); }));
  for (size_t table = 0; table < outputs_.size(); ++table) {
    for (size_t position = 0; const Output& output : outputs_[table]) {
      Fill(output, routed.widths[table], plan_->Of(table).From(position));
      position += output.key_count;
    }
  }
  staged_ = {};
  pooled_.Fill();
  return absl::OkStatus();
}

absl::Status PullCall::Run(const SharedRoutes& routes,
                           SteadyClock::time_point deadline) {
  const std::vector<Piece> pieces =
      CutIntoPieces(*plan_->routed(), routes->map, kPieceBytes, kPieceBytes);
  const auto& pooled_pieces = pooled_.Cut(routes->map);
  std::vector<Exchange> exchanges;
  exchanges.reserve(pieces.size() + pooled_pieces.size());
  std::vector<uint64_t> versions(pieces.size() + pooled_pieces.size());
  const auto add = [&](uint32_t shard, const char* method, auto request,
                       auto receive) {
    const auto on_reply =
        [receive, &version = versions[exchanges.size()]](const Rope& message) {
          ASSIGN_OR_RETURN(const Reply reply, Reply::Of(message));
          version = reply.version;
          return receive(reply);
        };
    exchanges.push_back(
        {routes->shards[shard].get(), method, request, on_reply});
  };
  for (const Piece& piece : pieces) {
    add(
        piece.shard, method::kPull, [&] { return Request(*routes, piece); },
        [&](const Reply& reply) { return Receive(piece, reply); });
  }
  for (const auto& piece : pooled_pieces) {
    add(
        piece->shard, method::kPullPooled,
        [&] {
          return pooled_.Request(piece, records_,
                                 Head<v1::PullPooledRequest>(
                                     *routes, routes->SlotsOf(piece->shard)));
        },
        [&](const Reply& reply) {
          return PooledPull::Receive(*piece, reply.found, reply.rows);
        });
  }
  // No pull mixes rows from before a restore with rows from after it.
  const auto start_again = [&](SteadyClock::time_point) {
    for (Exchange& exchange : exchanges)
      exchange.status =
          absl::AbortedError("the table has been restored from a checkpoint");
    return true;
  };
  do {
    RETURN_IF_ERROR(
        RunCall(*cluster_, routes, records_, exchanges, deadline, start_again));
  } while (RepeatIfMixed(exchanges, versions));
  return absl::OkStatus();
}

template <typename Message>
Message PullCall::Head(const Routes& routes,
                       std::span<const uint32_t> slots) const {
  Message request;
  AddRouting(*cluster_, routes, slots, request);
  request.set_evaluation(mode_ == PullMode::kEvaluation);
  return request;
}

Rope PullCall::Request(const Routes& routes, const Piece& piece) const {
  auto request = Head<v1::PullRequest>(routes, piece.slots);
  request.set_report_found(report_found_);
  request.set_dtype(static_cast<v1::Dtype>(cluster_->options.wire_dtype));
  const std::shared_ptr<const RoutedKeys>& routed = plan_->routed();
  Rope keys = KeysOf(piece, routed->keys, routed);
  Rope tables = AddTables(std::span(records_).last(outputs_.size()), routed,
                          piece, *request.mutable_tables())
                    .key_tables;
  return Encode(request, {{v1::PullRequest::kRoutedKeysFieldNumber, keys},
                          {v1::PullRequest::kKeyTablesFieldNumber, tables}});
}

absl::StatusOr<PullCall::Reply> PullCall::Reply::Of(const Rope& message) {
  v1::PullReply reply;
  Rope found, rows;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, reply,
                         {{v1::PullReply::kFoundFieldNumber, found},
                          {v1::PullReply::kRowsFieldNumber, rows}}));
  RETURN_IF_ERROR(StatusOf(reply.failures()));
  return Reply{reply.version(), std::move(found), std::move(rows)};
}

absl::Status PullCall::Receive(const Piece& piece, const Reply& reply) {
  const auto& [version, found, rows] = reply;
  const Dtype dtype = cluster_->options.wire_dtype;
  if (rows.size() != piece.value_count() * BytesOf(dtype) ||
      found.size() != (report_found_ ? piece.key_count() : 0)) {
    return WrongReplySize();
  }

  RopeReader found_reader(found);
  RopeReader row_reader(rows);
  for (const Piece::Run& run : piece.runs) {
    if (report_found_)
      found_reader.Read(&found_[run.first.key], run.key_count());
    std::byte* const staged =
        &staged_[run.first.value * BytesOf(staged_dtype_)];
    if (dtype == staged_dtype_) {
      row_reader.Read(staged, run.value_count() * BytesOf(dtype));
      continue;
    }
    const PooledArray<uint16_t> halves(run.value_count());
    row_reader.Read(halves.data(), halves.span().size_bytes());
    Widen(dtype, halves.data(),
          {reinterpret_cast<float*>(staged), halves.size()});
  }
  return absl::OkStatus();
}

void PullCall::Fill(const Output& output, uint32_t dim,
                    KeyPlan::Places places) const {
  const auto& [key_count, rows, options, wire_rows] = output;
  for (size_t key = 0; key < options.found.size(); ++key)
    options.found[key] = found_[places[key].index] != 0;
  if (wire_rows.empty()) {
    const auto* staged = reinterpret_cast<const float*>(staged_.data());
    const auto row_of = [&](size_t key) { return staged + places[key].value; };
    return Pool(options.bags, key_count, row_of, dim, rows);
  }
  const size_t value_bytes = BytesOf(staged_dtype_);
  for (size_t key = 0; key < key_count; ++key)
    std::memcpy(&wire_rows[key * dim * value_bytes],
                &staged_[places[key].value * value_bytes], dim * value_bytes);
}

}  // namespace sherwood::internal
