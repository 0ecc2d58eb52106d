#include "client/calls/scan_call.h"

#include "client/calls/call.h"
#include "proto/methods.h"
#include "proto/wire.h"

namespace sherwood::internal {
namespace {

struct Page {
  absl::Status Read(const Rope& message, uint32_t dim) {
    using Reply = v1::ScanReply;
    RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, reply,
                           {{Reply::kKeysFieldNumber, keys},
                            {Reply::kCountsFieldNumber, counts},
                            {Reply::kRowsFieldNumber, rows}}));
    const size_t count = keys.size() / sizeof(Key);
    if (counts.size() == count * sizeof(uint32_t) &&
        rows.size() == count * dim * sizeof(float))
      return absl::OkStatus();
    return absl::InternalError("the reply's arrays differ in length");
  }

  v1::ScanReply reply;
  Rope keys, counts, rows;
};

}  // namespace

struct ScanCall::State {
  bool AtStart() const { return shard == 0 && !previous.has_next(); }

  absl::StatusOr<Page> Fetch() {
    const auto request = [&] {
      v1::ScanRequest message;
      AddRouting(*cluster, cluster->SlotsOf(shard), message);
      message.set_table_id(record->id);
      if (previous.has_next()) *message.mutable_cursor() = previous.next();
      return Encode(message);
    };
    Page page;
    Exchange exchange = {cluster->shards[shard].get(), method::kScan, request,
                         [&](const Rope& reply) {
                           return page.Read(reply, record->config.dim);
                         }};
    RETURN_IF_ERROR(
        RunCall(*cluster, {&record, 1}, {&exchange, 1}, cluster->Deadline(),
                [&](SteadyClock::time_point) { return AtStart(); }));
    previous = page.reply;
    if (!previous.has_next()) ++shard;
    return page;
  }

  const std::shared_ptr<Cluster> cluster;
  Record record;
  uint32_t shard = 0;
  v1::ScanReply previous;
  PooledArray<Key> keys;
  PooledArray<float> rows;
  PooledArray<uint32_t> counts;
};

ScanCall::ScanCall(const Table& table)
    : state_(new State{Access::Of(table).session->cluster,
                       Access::Of(table).record}) {}
ScanCall::~ScanCall() = default;

absl::StatusOr<ScanPage> ScanCall::Next() {
  RETURN_IF_ERROR(CheckNotForked());
  State& state = *state_;
  if (state.AtStart())
    state.record = state.cluster->known_tables.Latest(state.record);
  while (state.shard < state.cluster->shards.size()) {
    ASSIGN_OR_RETURN(const Page page, state.Fetch());
    if (page.keys.size() == 0) continue;
    state.keys = page.keys.ToArray<Key>();
    state.rows = page.rows.ToArray<float>();
    state.counts = page.counts.ToArray<uint32_t>();
    return ScanPage{state.keys.span(), state.rows.span(), state.counts.span()};
  }
  return ScanPage();
}

}  // namespace sherwood::internal
