#pragma once

#include <functional>
#include <memory>

#include "server/rpc/rpc_metrics.h"
#include "server/rpc/service.h"
#include "server/service/row_reader.h"

namespace sherwood {

using NewReader = std::function<std::unique_ptr<RowReader>()>;

// The methods of sherwood.v1.Rows that only read. Each call has a new reader.
Service ReadMethods(const NewReader& new_reader, RpcMetrics& metrics);

}  // namespace sherwood
