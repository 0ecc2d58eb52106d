// Turns the flags of `create`, `alter`, `copy` and `import` into a table's
// settings.

#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/settings.h"

namespace sherwood::cli {

// The flags that set a table's settings. Those that were not given are empty,
// or 0.
struct TableFlags {
  bool HasRetention() const {
    return min_count || admit_probability || ttl_seconds || max_rows ||
           eviction || half_life_seconds;
  }

  uint32_t dim = 0;
  std::string optimizer;
  std::string initializer;
  std::map<std::string, float> settings;  // By their names in core/settings.h.
  std::optional<uint64_t> seed;
  std::optional<Layout> layout;
  std::optional<Dtype> dtype;
  std::optional<uint32_t> min_count;
  std::optional<float> admit_probability;
  std::optional<uint32_t> ttl_seconds;
  std::optional<uint64_t> max_rows;
  std::optional<Eviction> eviction;
  std::optional<uint32_t> half_life_seconds;
  std::optional<bool> spill;
};

// Returns a setting's flag, as in "--weight-decay".
std::string FlagFor(std::string setting);

// Sets what the flags give, and refuses a flag that fits none of `settings`.
absl::Status ApplySettings(const TableFlags& flags,
                           const std::vector<Setting>& settings,
                           const std::string& owner);

// These apply the flags that were given, and check the result.
absl::StatusOr<Retention> WithFlags(const TableFlags& flags,
                                    Retention retention);
absl::StatusOr<TableConfig> WithFlags(const TableFlags& flags,
                                      TableConfig config);

}  // namespace sherwood::cli
