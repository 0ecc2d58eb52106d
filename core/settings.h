// Checking, comparing and printing a table's settings. The one list of every
// setting's name and range is here; the protocol and the CLI work from it.

#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/table_record.h"
#include "sherwood/table_config.h"

namespace sherwood {

// One number of an optimizer or initializer.
struct Setting {
  enum Range : uint8_t { kFinite, kNotNegative, kPositive, kBelowOne };

  // A setting that was added later is 0 by default, and is then left out of
  // messages, since an earlier client refuses any that it does not know.
  bool IsLeftOut() const { return since_version > 1 && *value == 0; }

  const char* name;
  float* value;
  Range range;
  uint32_t since_version = 1;  // The format version that added it.
};

std::vector<Setting> SettingsOf(Optimizer& optimizer);
std::vector<Setting> SettingsOf(Initializer& initializer);

// These names are in the order of the variants.
constexpr std::array<const char*, 5> KindNames(const Optimizer&) {
  return {"sgd", "adagrad", "rowwise_adagrad", "adam", "ftrl"};
}
constexpr std::array<const char*, 4> KindNames(const Initializer&) {
  return {"uniform", "constant", "normal", "truncated_normal"};
}

// These names are in the order of the enums.
inline constexpr std::array kLayoutNames = {"auto", "packed"};
inline constexpr std::array kDtypeNames = {"float32", "float16", "bfloat16"};
inline constexpr std::array kEvictionNames = {"none", "lru", "lfu"};

template <typename Choice>
const char* KindName(const Choice& choice) {
  return KindNames(choice)[choice.index()];
}

// Returns the optimizer or initializer of that name, with its default settings.
template <typename Choice, size_t kIndex = 0>
std::optional<Choice> KindNamed(const std::string& name) {
  if constexpr (kIndex == std::variant_size_v<Choice>) {
    return std::nullopt;
  } else {
    const Choice choice(std::in_place_index<kIndex>);
    return name == KindName(choice) ? choice
                                    : KindNamed<Choice, kIndex + 1>(name);
  }
}

// Formats settings as in "adagrad(lr=0.05, eps=1e-10, initial_accumulator=0)".
std::string ToString(Optimizer optimizer);
std::string ToString(Initializer initializer);
const char* ToString(Layout layout);
const char* ToString(Dtype dtype);
const char* ToString(Eviction eviction);
// Formats a retention as in "min_count=3, eviction=lru", with the defaults left
// out, or "all".
std::string ToString(const Retention& retention);
// Returns the fewest digits that read back as the same float.
std::string ToString(float value);

absl::Status CheckName(const std::string& name, const char* of = "table");
absl::Status CheckMetadata(const std::map<std::string, std::string>& metadata);
absl::Status CheckOptimizer(Optimizer optimizer);
absl::Status CheckLearningRate(std::optional<float> learning_rate);

absl::Status CheckShrink(uint32_t max_age_seconds, uint32_t min_count);

inline bool HasAdmission(const Retention& retention) {
  return retention.min_count > 1 || retention.admit_probability < 1;
}

// These check every setting, and fill in those that were left to a default.
absl::StatusOr<Retention> Complete(Retention retention);
absl::StatusOr<TableConfig> Complete(TableConfig config);

// Returns whether two tables agree on every setting that cannot be altered. The
// name counts as one that can.
bool SameButForAlterations(TableConfig a, const TableConfig& b);

// Returns the settings that can be altered and that differ.
SettingSet Alterations(TableConfig a, const TableConfig& b);

// Returns `config` with the table's value for each setting that has been
// altered. Creating a table with `config` opens this table if the result equals
// its settings.
TableConfig AsAltered(TableConfig config, const TableRecord& table);

// Names each setting that differs. The text is empty if none does.
std::string Differences(const TableConfig& existing, const TableConfig& wanted);

// The errors for a table that cannot be created as it is wanted.
absl::Status ExistsWithOtherSettings(const TableConfig& existing,
                                     const TableConfig& wanted);
absl::Status CannotSpill(const std::string& table);

}  // namespace sherwood
