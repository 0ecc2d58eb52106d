#pragma once

#include "proto/rope.h"
#include "server/rpc/rpc_metrics.h"
#include "server/service/row_reader.h"

namespace sherwood {

// The handler of Rows.PullPooled, and the most memory that its reply takes.
absl::StatusOr<Rope> PullPooled(RowReader& reader,
                                const RpcMetrics::Method& metrics,
                                const Rope& message);
size_t PooledReplyBytes(const RowReader& reader, const Rope& message);

}  // namespace sherwood
