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

absl::Status ScanTable(const OpenTable& table,
                       const std::function<bool(const ScanPage&)>& visit) {
  RETURN_IF_ERROR(CheckNotForked());
  if (!visit) return Invalid("the scan has no function to call");
  Cluster& cluster = *table.session->cluster;
  Record record = cluster.known_tables.Latest(table.record);
  for (uint32_t shard = 0; shard < cluster.shards.size(); ++shard) {
    Page page;
    do {
      const v1::ScanReply previous = std::exchange(page, {}).reply;
      const auto request = [&] {
        v1::ScanRequest message;
        AddRouting(cluster, cluster.SlotsOf(shard), message);
        message.set_table_id(record->id);
        if (previous.has_next()) *message.mutable_cursor() = previous.next();
        return Encode(message);
      };
      Exchange exchange = {cluster.shards[shard].get(), method::kScan, request,
                           [&](const Rope& reply) {
                             return page.Read(reply, record->config.dim);
                           }};
      RETURN_IF_ERROR(RunCall(cluster, {&record, 1}, {&exchange, 1},
                              cluster.Deadline(), [&](SteadyClock::time_point) {
                                return shard == 0 && !previous.has_next();
                              }));
      if (page.keys.size() == 0) continue;
      if (!visit({page.keys.ToArray<Key>().span(),
                  page.rows.ToArray<float>().span(),
                  page.counts.ToArray<uint32_t>().span()})) {
        return absl::OkStatus();
      }
    } while (page.reply.has_next());
  }
  return absl::OkStatus();
}

}  // namespace sherwood::internal
