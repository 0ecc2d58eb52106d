#include "client/calls/pull_call.h"

#include "client/calls/bags.h"
#include "core/half.h"
#include "core/prefetch.h"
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
  for (const TableBatches& group : groups) {
    TablePull table = {group.record->config.dim};
    for (const size_t i : group.batches) {
      const absl::StatusOr<Output> output = OutputOf(batches[i]);
      RETURN_IF_ERROR(InTable(*group.record, output.status()));
      table.outputs.push_back(*output);
      call->report_found_ |= !output->options.found.empty();
    }
    table.routed =
        std::make_shared<const RoutedKeys>(group.keys, cluster->slots);
    if (!table.direct())
      table.staged = PooledArray<float>(table.routed->keys.size() * table.dim);

    call->records_.push_back(group.record);
    call->tables_.push_back(std::move(table));
  }
  for (TablePull& table : call->tables_) {
    if (call->report_found_)
      table.found = PooledArray<uint8_t>(table.routed->keys.size());
  }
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
  return cluster_->Rerouting(
      [&](const SharedRoutes& routes) { return Run(routes, deadline); });
}

absl::Status PullCall::Run(const SharedRoutes& routes,
                           SteadyClock::time_point deadline) {
  std::vector<TableLoad> loads;
  loads.reserve(tables_.size());
  for (const TablePull& table : tables_)
    loads.push_back(
        {table.routed.get(), sizeof(Key) + table.dim * sizeof(float)});
  const std::vector<Piece> pieces =
      CutIntoPieces(loads, routes->map, kPieceBytes, kPieceBytes);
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
  RETURN_IF_ERROR(
      RunCall(*cluster_, routes, records_, exchanges, deadline, start_again));
  for (const TablePull& table : tables_) Finish(table);
  return absl::OkStatus();
}

Rope PullCall::Request(const Routes& routes, const Piece& piece) const {
  v1::PullRequest request;
  AddRouting(*cluster_, routes, piece.slots, request);
  request.set_evaluation(mode_ == PullMode::kEvaluation);
  request.set_report_found(report_found_);
  request.set_dtype(static_cast<v1::Dtype>(cluster_->options.wire_dtype));
  Rope keys;
  for (const Piece::Segment& segment : piece.segments) {
    const auto& routed = tables_[segment.table].routed;
    AddSegment(*records_[segment.table], segment, request);
    keys.Append(routed->keys.span().subspan(segment.begin, segment.size()),
                routed);
  }
  return Encode(request, {{v1::PullRequest::kKeysFieldNumber, keys}});
}

absl::Status PullCall::Receive(const Piece& piece, const Rope& message) {
  v1::PullReply reply;
  Rope found, rows;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, reply,
                         {{v1::PullReply::kFoundFieldNumber, found},
                          {v1::PullReply::kRowsFieldNumber, rows}}));
  RETURN_IF_ERROR(StatusOf(reply.failures()));
  size_t key_count = 0;
  size_t value_count = 0;
  for (const Piece::Segment& segment : piece.segments) {
    key_count += segment.size();
    value_count += segment.size() * tables_[segment.table].dim;
  }
  const Dtype dtype = cluster_->options.wire_dtype;
  if (rows.size() != value_count * BytesOf(dtype) ||
      found.size() != (report_found_ ? key_count : 0)) {
    return absl::InternalError("the reply's size does not match the request");
  }

  RopeReader found_reader(found);
  RopeReader row_reader(rows);
  std::array<uint16_t, kMaxDim> halves;
  const auto read_row = [&](float* row, size_t dim) {
    if (dtype == Dtype::kFloat32) return row_reader.ReadRow(row, dim);
    row_reader.Read(halves.data(), dim * sizeof(uint16_t));
    Widen(dtype, halves.data(), {row, dim});
  };
  for (const Piece::Segment& segment : piece.segments) {
    const TablePull& table = tables_[segment.table];
    const size_t dim = table.dim;
    if (report_found_)
      found_reader.Read(&table.found[segment.begin], segment.size());
    if (!table.direct()) {
      for (size_t index = segment.begin; index < segment.end; ++index)
        read_row(&table.staged[index * dim], dim);
      continue;
    }
    const Output& output = table.outputs[0];
    const size_t wire_bytes = dim * BytesOf(dtype);
    const std::span<const uint32_t> positions =
        table.routed->first_position.span().subspan(segment.begin,
                                                    segment.size());
    if (!output.wire_rows.empty()) {
      for (const uint32_t position : positions)
        row_reader.Read(&output.wire_rows[position * wire_bytes], wire_bytes);
      continue;
    }
    for (size_t i = 0; i < positions.size(); ++i) {
      if (i + kScatteredRowsAhead < positions.size())
        PrefetchRow(&output.rows[positions[i + kScatteredRowsAhead] * dim],
                    dim * sizeof(float));
      read_row(&output.rows[positions[i] * dim], dim);
    }
  }
  return absl::OkStatus();
}

void PullCall::Finish(const TablePull& table) const {
  const Dtype dtype = cluster_->options.wire_dtype;
  const RoutedKeys& routed = *table.routed;
  const size_t dim = table.dim;
  std::span<const uint32_t> rest = routed.index_of.span();
  for (const auto& [key_count, rows, options, wire_rows] : table.outputs) {
    const std::span<const uint32_t> indices = rest.first(key_count);
    rest = rest.subspan(key_count);
    for (size_t key = 0; key < options.found.size(); ++key)
      options.found[key] = table.found[indices[key]] != 0;
    if (!table.direct() && !wire_rows.empty()) {
      for (size_t key = 0; key < key_count; ++key)
        Narrow(dtype, table.staged.span().subspan(indices[key] * dim, dim),
               &wire_rows[key * dim * BytesOf(dtype)]);
    } else if (!table.direct()) {
      Pool(options.bags, indices, table.staged.data(), table.dim, rows);
    } else if (routed.has_duplicates()) {
      for (size_t key = 0; key < key_count; ++key) {
        const size_t first = routed.first_position[indices[key]];
        if (first != key)
          std::copy_n(&rows[first * dim], dim, &rows[key * dim]);
      }
    }
  }
}

}  // namespace sherwood::internal
