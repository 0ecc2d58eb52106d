#include "client/calls/scan_call.h"

#include "absl/container/flat_hash_set.h"
#include "client/calls/call.h"
#include "proto/methods.h"
#include "proto/wire.h"

namespace sherwood::internal {
namespace {

// This many rows of any width fit a page, with their states.
constexpr uint32_t kMostHottest = 64;

struct Page {
  absl::Status Read(const Rope& message, uint32_t dim,
                    const ScanOptions& options) {
    using Reply = v1::ScanReply;
    RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, reply,
                           {{Reply::kAgesFieldNumber, ages},
                            {Reply::kStatesFieldNumber, states},
                            {Reply::kKeysFieldNumber, keys},
                            {Reply::kCountsFieldNumber, counts},
                            {Reply::kRowsFieldNumber, rows}}));
    const size_t count = keys.size() / sizeof(Key);
    if (counts.size() == count * sizeof(uint32_t) &&
        rows.size() == count * dim * sizeof(float) &&
        ages.size() == (options.ages ? count * sizeof(float) : 0))
      return absl::OkStatus();
    return absl::InternalError("the reply's arrays differ in length");
  }

  v1::ScanReply reply;
  Rope keys, counts, rows, ages, states;
};

// Keeps only the `kept` rows, in ascending order, of an array that has `count`.
template <typename T>
std::span<const T> Keep(PooledArray<T>& array, size_t count,
                        std::span<const size_t> kept) {
  const size_t width = array.size() / count;
  if (width > 0 && kept.size() < count) {
    for (size_t i = 0; i < kept.size(); ++i)
      std::memmove(&array[i * width], &array[kept[i] * width],
                   width * sizeof(T));
  }
  return array.span().first(kept.size() * width);
}

}  // namespace

// A scan reads one *share* after another: a fixed cluster's shards, or an
// elastic one's slots. Each server has a slot's rows in a different order. So
// after a change of map the slot is read again, without the keys that were
// already given.
struct ScanCall::State {
  bool AtStart() const {
    return share == 0 && !previous.has_next() && given.empty();
  }
  bool by_slot() const { return cluster->router->is_elastic(); }
  size_t shares() const {
    return by_slot() ? cluster->slots : routes->shards.size();
  }

  absl::StatusOr<Page> Fetch(const SharedRoutes& latest) {
    if (std::exchange(routes, latest) != latest && by_slot()) previous = {};
    const uint32_t shard = by_slot() ? routes->map.owners[share] : share;
    const auto request = [&] {
      v1::ScanRequest message;
      AddRouting(*cluster, *routes,
                 by_slot() ? std::vector{share} : routes->SlotsOf(shard),
                 message);
      message.set_table_id(record->id);
      if (by_slot()) message.set_only_slot(share);
      message.set_with_ages(options.ages);
      message.set_with_states(options.states);
      if (options.fraction != 1) message.set_fraction(options.fraction);
      message.set_only_hottest(options.hottest > 0);
      message.set_max_rows(options.hottest);
      if (previous.has_next()) *message.mutable_cursor() = previous.next();
      return Encode(message);
    };
    Page page;
    // A cursor means nothing to another follower.
    const bool stays = previous.has_next() && !by_slot();
    Exchange exchange = {stays ? server : routes->shards[shard].get(),
                         method::kScan, request, [&](const Rope& reply) {
                           return page.Read(reply, record->config.dim, options);
                         }};
    RETURN_IF_ERROR(RunCall(
        *cluster, routes, {&record, 1}, {&exchange, 1}, cluster->Deadline(),
        [&](SteadyClock::time_point) { return AtStart(); }, stays));
    server = exchange.server;
    return page;
  }

  // Returns those of the page's rows that are new.
  ScanPage Take(const Page& page) {
    keys = page.keys.ToArray<Key>();
    rows = page.rows.ToArray<float>();
    counts = page.counts.ToArray<uint32_t>();
    ages = page.ages.ToArray<float>();
    states = page.states.ToArray<float>();
    previous = page.reply;
    const bool may_repeat =
        by_slot() && (previous.has_next() || !given.empty());
    const size_t count = keys.size();
    std::vector<size_t> kept;
    for (size_t i = 0; i < count; ++i) {
      if (!may_repeat || given.insert(keys[i]).second) kept.push_back(i);
    }
    if (!previous.has_next()) {
      ++share;
      given.clear();
    }
    if (kept.empty()) return {};
    return {Keep(keys, count, kept),   Keep(rows, count, kept),
            Keep(counts, count, kept), Keep(ages, count, kept),
            Keep(states, count, kept), previous.compared_rows()};
  }

  const std::shared_ptr<Cluster> cluster;
  Record record;
  const ScanOptions options;
  SharedRoutes routes = cluster->router->routes();
  uint32_t share = 0;
  v1::ScanReply previous;
  const Channel* server = nullptr;  // The sender of `previous`.
  absl::flat_hash_set<Key> given;
  PooledArray<Key> keys;
  PooledArray<float> rows, ages, states;
  PooledArray<uint32_t> counts;
};

ScanCall::ScanCall(const Table& table, const ScanOptions& options)
    : state_(new State{Internals::Of(table).session->cluster,
                       Internals::Of(table).record, options}) {}
ScanCall::~ScanCall() = default;

absl::StatusOr<ScanPage> ScanCall::Next() {
  RETURN_IF_ERROR(CheckNotForked());
  State& state = *state_;
  if (state.options.hottest > kMostHottest)
    return Invalid("a scan can find at most the ", kMostHottest,
                   " hottest rows");
  if (state.AtStart())
    state.record = state.cluster->known_tables.Latest(state.record);
  while (state.share < state.shares()) {
    ASSIGN_OR_RETURN(const Page page,
                     state.cluster->Rerouting([&](const SharedRoutes& routes) {
                       return state.Fetch(routes);
                     }));
    if (const ScanPage taken = state.Take(page); !taken.keys.empty())
      return taken;
  }
  return ScanPage();
}

}  // namespace sherwood::internal

namespace sherwood {

absl::Status Table::Scan(const std::function<bool(const ScanPage&)>& visit,
                         const ScanOptions& options) const {
  if (!visit) return Invalid("the scan has no function to call");
  internal::ScanCall scan(*this, options);
  while (true) {
    ASSIGN_OR_RETURN(const ScanPage page, scan.Next());
    if (page.keys.empty() || !visit(page)) return absl::OkStatus();
  }
}

}  // namespace sherwood
