#pragma once

#include <string>

#include "core/table_record.h"
#include "sherwood/client.h"

namespace sherwood::internal {

// Changes several of a table's settings in one step. If any part is refused,
// none takes effect.
absl::Status AlterTable(const Client& client, const std::string& name,
                        const Alteration& alteration);

}  // namespace sherwood::internal
