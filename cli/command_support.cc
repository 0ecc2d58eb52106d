#include "cli/command_support.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "absl/strings/ascii.h"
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

ClientOptions OptionsOf(const Arguments& arguments) {
  return {.timeout = std::chrono::milliseconds(
              std::llround(arguments.timeout_s * 1000)),
          .accept_data_loss = arguments.accept_data_loss,
          .credentials = arguments.credentials,
          .wire_dtype = arguments.wire_dtype.value_or(Dtype::kFloat32)};
}

absl::StatusOr<Client> Connect(const Arguments& arguments) {
  return Client::Connect(arguments.servers, OptionsOf(arguments));
}

std::string ToText(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true,
                   Json::error_handler_t::replace) +
         "\n";
}

void Print(const Arguments& arguments, const Json& json,
           const std::string& text) {
  std::cout << (arguments.json ? ToText(json, 2) : text) << std::flush;
}

bool AsksFirst(const Arguments& arguments) {
  return !arguments.yes && isatty(STDIN_FILENO) != 0 &&
         isatty(STDERR_FILENO) != 0;
}

absl::Status Ask(const std::string& what_will_happen) {
  std::cerr << what_will_happen << "Go on? [y/N] ";
  std::string answer;
  std::getline(std::cin, answer);
  answer = absl::AsciiStrToLower(absl::StripAsciiWhitespace(answer));
  return answer == "y" || answer == "yes"
             ? absl::OkStatus()
             : absl::CancelledError("nothing has changed");
}

absl::Status ApplySettings(const Arguments& arguments,
                           const std::vector<Setting>& settings,
                           const std::string& owner) {
  for (const auto& [name, value] : arguments.settings) {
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

absl::StatusOr<Retention> WithFlags(const Arguments& arguments,
                                    Retention retention) {
  auto& [min_count, probability, ttl, max_rows, eviction, half_life] =
      retention;
  min_count = arguments.min_count.value_or(min_count);
  probability = arguments.admit_probability.value_or(probability);
  ttl = arguments.ttl_seconds.value_or(ttl);
  max_rows = arguments.max_rows.value_or(max_rows);
  eviction = arguments.eviction.value_or(eviction);
  half_life = arguments.half_life_seconds.value_or(
      eviction == Eviction::kLfu ? half_life : 0);
  if (arguments.eviction == Eviction::kNone && max_rows > 0)
    return Invalid("--eviction none needs --max-rows 0");
  return Complete(retention);
}

absl::StatusOr<TableConfig> WithFlags(const Arguments& arguments,
                                      TableConfig config) {
  if (arguments.dim != 0) config.dim = arguments.dim;
  ChooseKind(arguments.optimizer, config.optimizer);
  ChooseKind(arguments.initializer, config.initializer);
  if (arguments.seed) config.seed = arguments.seed;
  config.layout = arguments.layout.value_or(config.layout);
  config.dtype = arguments.dtype.value_or(config.dtype);
  config.spill = arguments.spill.value_or(config.spill);
  ASSIGN_OR_RETURN(config.retention, WithFlags(arguments, config.retention));
  std::vector<Setting> settings = SettingsOf(config.optimizer);
  std::ranges::copy(SettingsOf(config.initializer),
                    std::back_inserter(settings));
  RETURN_IF_ERROR(ApplySettings(arguments, settings,
                                absl::StrCat(KindName(config.optimizer), " or ",
                                             KindName(config.initializer))));
  return Complete(std::move(config));
}

}  // namespace sherwood::cli
