#include "server/service/pooled_pull.h"

#include <algorithm>
#include <numeric>

#include "core/bags.h"
#include "proto/wire.h"
#include "server/service/rows_request.h"

namespace sherwood {
namespace {

// Rows are read and added a chunk of keys at a time. So they are still in the
// cache, and long bags take no more memory than short ones.
constexpr size_t kChunkValues = 64 << 10;

struct BagFields {
  KeyFields keys;
  Rope sizes;
  Rope weights;
};

absl::Status DecodePooled(const Rope& message, v1::PullPooledRequest& request,
                          BagFields& fields) {
  using Request = v1::PullPooledRequest;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, request,
                         {{Request::kKeysFieldNumber, fields.keys.keys},
                          {Request::kBagSizesFieldNumber, fields.sizes},
                          {Request::kWeightsFieldNumber, fields.weights}}));
  return request.bag_counts_size() == request.tables_size()
             ? absl::OkStatus()
             : Invalid("bag_counts must have a number for each table");
}

// A request's bags, and their sums so far.
struct Summing {
  // Checks the bags against the keys, and starts each sum at zero.
  absl::Status Take(const v1::PullPooledRequest& request,
                    const BagFields& fields, const RowsRequest& read);
  // Adds the rows of the next keys, which are those of `plan`.
  void Add(const KeyPlan& plan, const float* rows, const bool* rows_found);

  PooledArray<uint32_t> sizes;  // Each bag's keys yet to be added.
  PooledArray<float> weights;
  PooledArray<float> sums;
  PooledArray<bool> found;
  // For each table, the bag that is being added to and where its sum starts.
  std::vector<std::pair<size_t, size_t>> next;
  size_t key = 0;
};

absl::Status Summing::Take(const v1::PullPooledRequest& request,
                           const BagFields& fields, const RowsRequest& read) {
  size_t bags = 0, values = 0;
  for (const uint32_t count : request.bag_counts()) {
    const uint32_t dim = read.widths[next.size()];
    next.emplace_back(bags, values);
    bags += count;
    values += size_t{count} * dim;
  }
  RETURN_IF_ERROR(
      CheckSize("bag_sizes", fields.sizes, bags * sizeof(uint32_t)));
  if (fields.weights.size() > 0)
    RETURN_IF_ERROR(
        CheckSize("weights", fields.weights, read.key_count * sizeof(float)));
  if (read.value_count > kMaxPooledValues)
    return Invalid("the keys' rows have ", read.value_count,
                   " values; the limit is ", kMaxPooledValues);
  const size_t flags = request.report_found() ? read.key_count : 0;
  RETURN_IF_ERROR(CheckReplySize(values * sizeof(float) + flags));

  sizes = fields.sizes.ToArray<uint32_t>();
  for (size_t table = 0; const uint32_t count : request.bag_counts()) {
    const uint32_t* first = sizes.data() + next[table].first;
    if (std::accumulate(first, first + count, size_t{0}) !=
        read.table_sizes[table++])
      return Invalid("a table's bag_sizes must add up to its key count");
  }
  weights = fields.weights.ToArray<float>();
  found = PooledArray<bool>(flags);
  sums = PooledArray<float>(values);
  std::ranges::fill(sums.span(), 0);
  return absl::OkStatus();
}

void Summing::Add(const KeyPlan& plan, const float* rows,
                  const bool* rows_found) {
  for (size_t table = 0; table < next.size(); ++table) {
    const size_t count = plan.KeyCountOf(table);
    if (count == 0) continue;
    const KeyPlan::Places places = plan.Of(table);
    WithWidth(plan.routed()->widths[table], [&](auto width) {
      auto [bag, sum] = next[table];
      for (size_t i = 0; i < count; ++i, ++key) {
        for (; sizes[bag] == 0; ++bag) sum += width;
        --sizes[bag];
        AddScaled(rows + places[i].value, weights.size() > 0 ? weights[key] : 1,
                  width, &sums[sum]);
        if (found.size() > 0) found[key] = rows_found[places[i].index];
      }
      next[table] = {bag, sum};
    });
  }
}

// Takes the next chunk off the front of each table's keys, in order of table.
std::vector<TableKeys> TakeChunk(std::span<TableKeys> tables) {
  std::vector<TableKeys> chunk;
  chunk.reserve(tables.size());
  size_t room = kChunkValues;
  for (auto& [keys, width] : tables) {
    const size_t count = std::min(keys.size(), room / width);
    chunk.push_back({keys.first(count), width});
    keys = keys.subspan(count);
    room = keys.empty() ? room - count * width : 0;
  }
  return chunk;
}

}  // namespace

size_t PooledReplyBytes(const RowReader& reader, const Rope& message) {
  v1::PullPooledRequest request;
  BagFields fields;
  if (!DecodePooled(message, request, fields).ok()) return 0;
  size_t bytes = 0;
  for (int i = 0; const v1::TablePart& part : request.tables()) {
    bytes += sizeof(float) * request.bag_counts(i++) *
                 reader.DimOf(part.table_id()) +
             part.key_count();
  }
  return bytes <= 2 * kMaxBulkBytes ? bytes : 0;
}

absl::StatusOr<Rope> PullPooled(RowReader& reader,
                                const RpcMetrics::Method& metrics,
                                const Rope& message) {
  v1::PullPooledRequest request;
  BagFields fields;
  RETURN_IF_ERROR(DecodePooled(message, request, fields));
  RETURN_IF_ERROR(reader.Begin(request.slot_map_epoch(), request.seen()));
  ASSIGN_OR_RETURN(
      const RowsRequest read,
      RowsRequest::Read(request.tables(), fields.keys, std::nullopt,
                        [&](uint64_t id) { return reader.Open(id); }));
  const auto summing = std::make_shared<Summing>();
  RETURN_IF_ERROR(summing->Take(request, fields, read));

  const PooledArray<Key> keys = fields.keys.keys.ToArray<Key>();
  std::vector<TableKeys> rest = read.ByTable(keys.span());
  while (summing->key < read.key_count) {
    const KeyPlan plan(TakeChunk(rest), reader.slots());
    const RoutedKeys& routed = *plan.routed();
    const PooledArray<float> rows(routed.value_count());
    const PooledArray<bool> found(routed.keys.size());
    ASSIGN_OR_RETURN(const std::vector<SlotFailure> failures,
                     reader.Pull(routed, !request.evaluation(),
                                 {rows.span(), found.data()}));
    if (!failures.empty()) return failures[0].status;
    summing->Add(plan, rows.data(), found.data());
  }
  metrics.CountKeys(read.key_count);

  v1::PullReply reply;
  reply.set_version(reader.version());
  Rope found, rows;
  found.Append(summing->found.span(), summing);
  rows.Append(summing->sums.span(), summing);
  return Encode(reply, {{v1::PullReply::kFoundFieldNumber, found},
                        {v1::PullReply::kRowsFieldNumber, rows}});
}

}  // namespace sherwood
