#include "client/calls/pull_call.h"

#include "client/calls/bags.h"
#include "proto/methods.h"
#include "proto/wire.h"

namespace sherwood::internal {
namespace {

absl::Status Check(const PullBatch& batch) {
  const size_t flags = batch.options.found.size();
  if (flags > 0 && flags != batch.keys.size())
    return Invalid("there are ", flags, " found flags for ", batch.keys.size(),
                   " keys");
  return CheckBags(batch.options.bags, batch.keys.size(), batch.rows.size(),
                   batch.table.dim());
}

}  // namespace

absl::StatusOr<std::unique_ptr<PullCall>> PullCall::Prepare(
    std::shared_ptr<Cluster> cluster, std::span<const PullBatch> batches,
    PullMode mode) {
  ASSIGN_OR_RETURN(const std::vector<TableBatches> groups,
                   GroupByTable(*cluster, batches));
  auto call = std::make_unique<PullCall>();
  call->mode_ = mode;
  call->report_found_ = std::ranges::any_of(
      batches,
      [](const PullBatch& batch) { return !batch.options.found.empty(); });
  for (const TableBatches& group : groups) {
    TablePull table = {group.record->config.dim};
    for (const size_t i : group.batches) {
      RETURN_IF_ERROR(InTable(*group.record, Check(batches[i])));
      table.outputs.push_back(
          {batches[i].keys.size(), batches[i].rows, batches[i].options});
    }
    table.routed = std::make_shared<const RoutedKeys>(
        group.keys, cluster->slot_map.slots());
    if (!table.direct())
      table.staged = PooledArray<float>(table.routed->keys.size() * table.dim);
    if (call->report_found_)
      table.found = PooledArray<uint8_t>(table.routed->keys.size());
    call->records_.push_back(group.record);
    call->tables_.push_back(std::move(table));
  }
  call->cluster_ = std::move(cluster);
  return call;
}

absl::Status PullCall::Run(SteadyClock::time_point deadline) {
  std::vector<TableLoad> loads;
  loads.reserve(tables_.size());
  for (const TablePull& table : tables_)
    loads.push_back(
        {table.routed.get(), sizeof(Key) + table.dim * sizeof(float)});
  const std::vector<Piece> pieces =
      CutIntoPieces(loads, cluster_->slot_map, kPieceBytes, kPieceBytes);
  std::vector<Exchange> exchanges;
  exchanges.reserve(pieces.size());
  for (const Piece& piece : pieces) {
    exchanges.push_back(
        {cluster_->shards[piece.shard].get(), method::kPull,
         [&] { return Request(piece); },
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
      RunCall(*cluster_, records_, exchanges, deadline, start_again));
  for (const TablePull& table : tables_) Finish(table);
  return absl::OkStatus();
}

Rope PullCall::Request(const Piece& piece) const {
  v1::PullRequest request;
  AddRouting(*cluster_, piece.slots, request);
  request.set_evaluation(mode_ == PullMode::kEvaluation);
  request.set_report_found(report_found_);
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
  if (rows.size() != value_count * sizeof(float) ||
      found.size() != (report_found_ ? key_count : 0)) {
    return absl::InternalError("the reply's size does not match the request");
  }

  RopeReader found_reader(found);
  RopeReader row_reader(rows);
  for (const Piece::Segment& segment : piece.segments) {
    const TablePull& table = tables_[segment.table];
    const size_t dim = table.dim;
    if (report_found_)
      found_reader.Read(&table.found[segment.begin], segment.size());
    if (!table.direct()) {
      row_reader.Read(&table.staged[segment.begin * dim],
                      segment.size() * dim * sizeof(float));
      continue;
    }
    float* output = table.outputs[0].rows.data();
    for (const uint32_t position : table.routed->first_position.span().subspan(
             segment.begin, segment.size())) {
      row_reader.Read(output + position * dim, dim * sizeof(float));
    }
  }
  return absl::OkStatus();
}

void PullCall::Finish(const TablePull& table) {
  const RoutedKeys& routed = *table.routed;
  const size_t dim = table.dim;
  std::span<const uint32_t> rest = routed.index_of.span();
  for (const auto& [key_count, rows, options] : table.outputs) {
    const std::span<const uint32_t> indices = rest.first(key_count);
    rest = rest.subspan(key_count);
    for (size_t key = 0; key < options.found.size(); ++key)
      options.found[key] = table.found[indices[key]] != 0;
    if (!table.direct()) {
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
