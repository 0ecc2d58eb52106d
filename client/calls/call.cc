#include "client/calls/call.h"

#include "client/table_registry.h"

namespace sherwood::internal {

absl::Status StatusOf(
    const google::protobuf::RepeatedPtrField<v1::SlotFailure>& failures) {
  absl::Status status;
  for (const v1::SlotFailure& failure : failures) {
    const auto code = failure.code() == 0
                          ? absl::StatusCode::kUnknown
                          : static_cast<absl::StatusCode>(failure.code());
    if (status.ok() || code == absl::StatusCode::kDataLoss)
      status = {code, failure.message()};
  }
  return status;
}

absl::Status RunCall(Cluster& cluster, std::span<Record> records,
                     std::span<Exchange> exchanges,
                     SteadyClock::time_point deadline) {
  while (true) {
    const absl::Status status = RunExchanges(exchanges, deadline);
    if (!absl::IsDataLoss(status) || !cluster.options.accept_data_loss) {
      return records.size() == 1 ? InTable(*records[0], status) : status;
    }
    for (uint32_t shard = 0; shard < cluster.shards.size(); ++shard) {
      const auto lost = [&](const Exchange& e) {
        return e.channel == cluster.shards[shard].get() &&
               absl::IsDataLoss(e.status);
      };
      if (std::ranges::any_of(exchanges, lost))
        cluster.acknowledged.Forget(cluster.SlotsOf(shard));
    }
    for (Record& record : records) {
      ASSIGN_OR_RETURN(record,
                       TableRegistry(cluster, deadline).Recover(record));
    }
  }
}

}  // namespace sherwood::internal
