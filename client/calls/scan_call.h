#pragma once

#include <functional>

#include "client/session.h"

namespace sherwood::internal {

// Pages through each shard in turn.
absl::Status ScanTable(const OpenTable& table,
                       const std::function<bool(const ScanPage&)>& visit);

}  // namespace sherwood::internal
