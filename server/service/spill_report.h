// What a server tells its clients about the tables that spill.

#pragma once

#include <optional>
#include <string>

#include "server/engine/engine.h"
#include "sherwood/v1/admin.pb.h"

namespace sherwood {

// Refuses a table that is to spill if the server has nowhere for its rows.
absl::Status CheckCanSpill(Shard& shard, const std::string& table);

// Returns nothing unless some table spills. It waits for no disk.
std::optional<v1::Spill> DescribeSpill(Engine& engine);

// Adds to a reply that turns keys away which tables spill and what they lack,
// if they are full.
void ExplainFullness(Engine& engine, v1::WriteReply& reply);

}  // namespace sherwood
