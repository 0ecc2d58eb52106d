#include "client/calls/scan_call.h"

#include "absl/container/flat_hash_set.h"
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

// It reads one *share* after another: a fixed cluster's shards, or an elastic
// one's slots. A slot's order is another on each server, so after a change of
// map its keys so far are read again, and left out.
struct ScanCall::State {
  bool AtStart() const {
    return share == 0 && !previous.has_next() && given.empty();
  }
  bool by_slot() const { return cluster->router->is_elastic(); }
  size_t shares() const {
    return by_slot() ? cluster->slots : routes->shards.size();
  }

  absl::StatusOr<Page> Fetch(const SharedRoutes& latest) {
    if (std::exchange(routes, latest) != latest) previous = {};
    const uint32_t shard = by_slot() ? routes->map.owners[share] : share;
    const auto request = [&] {
      v1::ScanRequest message;
      AddRouting(*cluster, *routes,
                 by_slot() ? std::vector{share} : routes->SlotsOf(shard),
                 message);
      message.set_table_id(record->id);
      if (by_slot()) message.set_only_slot(share);
      if (previous.has_next()) *message.mutable_cursor() = previous.next();
      return Encode(message);
    };
    Page page;
    Exchange exchange = {routes->shards[shard].get(), method::kScan, request,
                         [&](const Rope& reply) {
                           return page.Read(reply, record->config.dim);
                         }};
    RETURN_IF_ERROR(RunCall(
        *cluster, routes, {&record, 1}, {&exchange, 1}, cluster->Deadline(),
        [&](SteadyClock::time_point) { return AtStart(); }));
    return page;
  }

  // Returns how many of the page's keys are new, and puts them first.
  size_t Take(const Page& page) {
    keys = page.keys.ToArray<Key>();
    rows = page.rows.ToArray<float>();
    counts = page.counts.ToArray<uint32_t>();
    previous = page.reply;
    size_t kept = keys.size();
    if (by_slot() && (previous.has_next() || !given.empty())) {
      const size_t dim = record->config.dim;
      kept = 0;
      for (size_t i = 0; i < keys.size(); ++i) {
        if (!given.insert(keys[i]).second) continue;
        std::memmove(&rows[kept * dim], &rows[i * dim], dim * sizeof(float));
        counts[kept] = counts[i];
        keys[kept++] = keys[i];
      }
    }
    if (!previous.has_next()) {
      ++share;
      given.clear();
    }
    return kept;
  }

  const std::shared_ptr<Cluster> cluster;
  Record record;
  SharedRoutes routes = cluster->router->routes();
  uint32_t share = 0;
  v1::ScanReply previous;
  absl::flat_hash_set<Key> given;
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
  while (state.share < state.shares()) {
    ASSIGN_OR_RETURN(const Page page,
                     state.cluster->Rerouting([&](const SharedRoutes& routes) {
                       return state.Fetch(routes);
                     }));
    if (const size_t count = state.Take(page))
      return ScanPage{state.keys.span().first(count),
                      state.rows.span().first(count * state.record->config.dim),
                      state.counts.span().first(count)};
  }
  return ScanPage();
}

}  // namespace sherwood::internal
