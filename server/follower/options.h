#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "sherwood/precision.h"
#include "transport/identity.h"

namespace sherwood {

struct FollowerOptions {
  bool follows() const { return !servers.empty() || !checkpoints.empty(); }
  std::string source() const {
    return servers.empty() ? checkpoints : absl::StrJoin(servers, ",");
  }
  bool Wants(const std::string& table) const {
    return tables.empty() || tables.contains(table);
  }

  // Its source is either a training cluster, or a folder of checkpoints.
  std::vector<std::string> servers;
  internal::IdentityFiles to_servers;
  std::string checkpoints;
  std::string pin;  // The one checkpoint to serve, if any.

  std::set<std::string> tables;        // Empty for all.
  std::optional<Precision> precision;  // If absent, each table's own.
};

}  // namespace sherwood
