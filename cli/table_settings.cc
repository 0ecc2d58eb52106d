#include "cli/table_settings.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/status.h"

namespace sherwood::cli {
namespace {

// Naming the kind that `choice` already is leaves its settings as they are.
template <typename Choice>
void ChooseKind(const std::string& name, Choice& choice) {
  if (name != KindName(choice))
    choice = KindNamed<Choice>(name).value_or(choice);
}

}  // namespace

std::string FlagFor(std::string setting) {
  std::ranges::replace(setting, '_', '-');
  return "--" + setting;
}

absl::Status ApplySettings(const TableFlags& flags,
                           const std::vector<Setting>& settings,
                           const std::string& owner) {
  for (const auto& [name, value] : flags.settings) {
    const auto found = std::ranges::find(settings, name, &Setting::name);
    if (found == settings.end()) {
      const auto flag = [](std::string* out, const Setting& setting) {
        *out += FlagFor(setting.name);
      };
      return Invalid(FlagFor(name), " does not apply to ", owner,
                     "; these do: ", absl::StrJoin(settings, " ", flag));
    }
    *found->value = value;
  }
  return absl::OkStatus();
}

absl::StatusOr<Retention> WithFlags(const TableFlags& flags,
                                    Retention retention) {
  auto& [min_count, probability, ttl, max_rows, eviction, half_life] =
      retention;
  min_count = flags.min_count.value_or(min_count);
  probability = flags.admit_probability.value_or(probability);
  ttl = flags.ttl_seconds.value_or(ttl);
  max_rows = flags.max_rows.value_or(max_rows);
  eviction = flags.eviction.value_or(eviction);
  half_life = flags.half_life_seconds.value_or(
      eviction == Eviction::kLfu ? half_life : 0);
  if (flags.eviction == Eviction::kNone && max_rows > 0)
    return Invalid("--eviction none needs --max-rows 0");
  return Complete(retention);
}

absl::StatusOr<TableConfig> WithFlags(const TableFlags& flags,
                                      TableConfig config) {
  if (flags.dim != 0) config.dim = flags.dim;
  ChooseKind(flags.optimizer, config.optimizer);
  ChooseKind(flags.initializer, config.initializer);
  if (flags.seed) config.seed = flags.seed;
  config.layout = flags.layout.value_or(config.layout);
  config.dtype = flags.dtype.value_or(config.dtype);
  config.spill = flags.spill.value_or(config.spill);
  ASSIGN_OR_RETURN(config.retention, WithFlags(flags, config.retention));
  std::vector<Setting> settings = SettingsOf(config.optimizer);
  std::ranges::copy(SettingsOf(config.initializer),
                    std::back_inserter(settings));
  RETURN_IF_ERROR(ApplySettings(flags, settings,
                                absl::StrCat(KindName(config.optimizer), " or ",
                                             KindName(config.initializer))));
  return Complete(std::move(config));
}

}  // namespace sherwood::cli
