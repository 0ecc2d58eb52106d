#include "client/calls/pull_call.h"

#include "core/bags.h"
#include "core/half.h"
#include "proto/methods.h"
#include "proto/wire.h"

namespace sherwood::internal {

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

template <typename Batch>
absl::StatusOr<std::unique_ptr<PullCall>> PullCall::Prepare(
    std::shared_ptr<Cluster> cluster, std::span<const Batch> batches,
    PullMode mode) {
  ASSIGN_OR_RETURN(const std::vector<TableBatches> groups,
                   GroupByTable(*cluster, batches));
  auto call = std::make_unique<PullCall>();
  call->mode_ = mode;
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
  return Access::Of(client).cluster->options.wire_dtype;
}

absl::Status PullInWireType(const Client& client,
                            std::span<const WireBatch> batches, PullMode mode) {
  const std::shared_ptr<Cluster>& cluster = Access::Of(client).cluster;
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
  return absl::OkStatus();
}

absl::Status PullCall::Run(const SharedRoutes& routes,
                           SteadyClock::time_point deadline) {
  const std::vector<Piece> pieces =
      CutIntoPieces(*plan_->routed(), routes->map, kPieceBytes, kPieceBytes);
  std::vector<Exchange> exchanges;
  exchanges.reserve(pieces.size());
  for (const Piece& piece : pieces) {
    exchanges.push_back(
        {routes->shards[piece.shard].get(), method::kPull,
         [&] { return Request(*routes, piece); },
         [&](const Rope& reply) { return Receive(piece, reply); }});
  }
  // No pull mixes rows from before a restore with rows from after it.
  const auto start_again = [&](SteadyClock::time_point) {
    for (Exchange& exchange : exchanges)
      exchange.status =
          absl::AbortedError("the table has been restored from a checkpoint");
    return true;
  };
  return RunCall(*cluster_, routes, records_, exchanges, deadline, start_again);
}

Rope PullCall::Request(const Routes& routes, const Piece& piece) const {
  v1::PullRequest request;
  AddRouting(*cluster_, routes, piece.slots, request);
  request.set_evaluation(mode_ == PullMode::kEvaluation);
  request.set_report_found(report_found_);
  request.set_dtype(static_cast<v1::Dtype>(cluster_->options.wire_dtype));
  const std::shared_ptr<const RoutedKeys>& routed = plan_->routed();
  Rope keys = KeysOf(piece, routed->keys, routed);
  Rope tables =
      AddTables(records_, routed, piece, *request.mutable_tables()).key_tables;
  return Encode(request, {{v1::PullRequest::kRoutedKeysFieldNumber, keys},
                          {v1::PullRequest::kKeyTablesFieldNumber, tables}});
}

absl::Status PullCall::Receive(const Piece& piece, const Rope& message) {
  v1::PullReply reply;
  Rope found, rows;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, reply,
                         {{v1::PullReply::kFoundFieldNumber, found},
                          {v1::PullReply::kRowsFieldNumber, rows}}));
  RETURN_IF_ERROR(StatusOf(reply.failures()));
  const Dtype dtype = cluster_->options.wire_dtype;
  if (rows.size() != piece.value_count() * BytesOf(dtype) ||
      found.size() != (report_found_ ? piece.key_count() : 0)) {
    return absl::InternalError("the reply's size does not match the request");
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
