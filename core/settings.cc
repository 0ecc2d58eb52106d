#include "core/settings.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "core/limits.h"
#include "core/status.h"
#include "sherwood/key.h"

namespace sherwood {
namespace {

using enum Setting::Range;
using Settings = std::vector<Setting>;

// Leaves room for any initial value to be finite.
constexpr float kMaxSetting = 1e30F;

Settings List(Sgd& o) { return {{"lr", &o.lr, kNotNegative}}; }
template <typename O>
  requires std::same_as<O, Adagrad> || std::same_as<O, RowwiseAdagrad>
Settings List(O& o) {
  return {{"lr", &o.lr, kNotNegative},
          {"eps", &o.eps, kPositive},
          {"initial_accumulator", &o.initial_accumulator, kNotNegative}};
}
Settings List(Adam& o) {
  return {{"lr", &o.lr, kNotNegative},
          {"beta1", &o.beta1, kBelowOne},
          {"beta2", &o.beta2, kBelowOne},
          {"eps", &o.eps, kPositive},
          {"weight_decay", &o.weight_decay, kNotNegative}};
}
Settings List(Ftrl& o) {
  return {{"lr", &o.lr, kNotNegative},
          {"beta", &o.beta, kNotNegative},
          {"l1", &o.l1, kNotNegative},
          {"l2", &o.l2, kNotNegative}};
}
Settings List(Uniform& i) {
  return {{"low", &i.low, kFinite}, {"high", &i.high, kFinite}};
}
Settings List(Constant& i) { return {{"value", &i.value, kFinite}}; }
template <typename I>
  requires std::same_as<I, Normal> || std::same_as<I, TruncatedNormal>
Settings List(I& i) {
  return {{"mean", &i.mean, kFinite}, {"stddev", &i.stddev, kNotNegative}};
}

absl::Status Check(const Setting& setting) {
  const float value = *setting.value;
  const auto must = [&](const char* be) {
    return Invalid(setting.name, " must be ", be, ", not ", ToString(value));
  };
  if (std::isnan(value) || std::abs(value) > kMaxSetting)
    return must("a number no larger than 1e30");
  if (setting.range == kPositive && value <= 0) return must("above 0");
  if (setting.range == kNotNegative && value < 0) return must("0 or more");
  if (setting.range == kBelowOne && (value < 0 || value >= 1))
    return must("at least 0 and below 1");
  return absl::OkStatus();
}

template <typename Choice>
absl::Status CheckAll(Choice& choice) {
  for (const Setting& setting : SettingsOf(choice))
    RETURN_IF_ERROR(Within(KindName(choice), Check(setting)));
  return absl::OkStatus();
}

template <typename Choice>
std::string Describe(Choice& choice) {
  const auto format = [](std::string* out, const Setting& setting) {
    absl::StrAppend(out, setting.name, "=", ToString(*setting.value));
  };
  return absl::StrCat(KindName(choice), "(",
                      absl::StrJoin(SettingsOf(choice), ", ", format), ")");
}

}  // namespace

Settings SettingsOf(Optimizer& optimizer) {
  return std::visit([](auto& kind) { return List(kind); }, optimizer);
}
Settings SettingsOf(Initializer& initializer) {
  return std::visit([](auto& kind) { return List(kind); }, initializer);
}

std::string ToString(Optimizer optimizer) { return Describe(optimizer); }
std::string ToString(Initializer initializer) { return Describe(initializer); }
const char* ToString(Layout layout) {
  return layout == Layout::kPacked ? "packed" : "auto";
}

std::string ToString(float value) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), value).ptr};
}

absl::Status CheckName(const std::string& name, const char* of) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
  };
  if (!name.empty() && name.size() <= kMaxNameBytes && name[0] != '-' &&
      name[0] != '.' && std::ranges::all_of(name, allowed)) {
    return absl::OkStatus();
  }
  return Invalid(
      "'", absl::CHexEscape(name.substr(0, kMaxNameBytes)), "' is not a ", of,
      " name: use 1 to ", kMaxNameBytes,
      " letters, digits, '_', '-' and '.', and do not start with '-' or '.'");
}

absl::Status CheckMetadata(const std::map<std::string, std::string>& metadata) {
  size_t bytes = 0;
  for (const auto& [name, value] : metadata) {
    RETURN_IF_ERROR(CheckName(name, "metadata"));
    bytes += name.size() + value.size();
  }
  return bytes <= kMaxMetadataBytes
             ? absl::OkStatus()
             : Invalid("the metadata has ", bytes, " bytes; the limit is ",
                       kMaxMetadataBytes);
}

absl::Status CheckOptimizer(Optimizer optimizer) { return CheckAll(optimizer); }

absl::Status CheckLearningRate(std::optional<float> learning_rate) {
  return learning_rate ? Check({"learning_rate", &*learning_rate, kNotNegative})
                       : absl::OkStatus();
}

absl::StatusOr<TableConfig> Complete(TableConfig config) {
  RETURN_IF_ERROR(CheckName(config.name));
  if (config.dim < 1 || config.dim > kMaxDim)
    return Invalid("dim must be from 1 to ", kMaxDim, ", not ", config.dim);
  if (config.layout > Layout::kPacked) return Invalid("unknown layout");
  RETURN_IF_ERROR(CheckAll(config.optimizer));
  RETURN_IF_ERROR(CheckAll(config.initializer));
  if (const auto* uniform = std::get_if<Uniform>(&config.initializer);
      uniform && uniform->low > uniform->high) {
    return Invalid("uniform: low must not be above high");
  }
  if (!config.seed) config.seed = KeyOf(config.name);
  return config;
}

bool SameButForAlterations(TableConfig a, const TableConfig& b) {
  if (a.optimizer.index() != b.optimizer.index()) return false;
  a.optimizer = b.optimizer;
  return a == b;
}

std::string Differences(const TableConfig& existing,
                        const TableConfig& wanted) {
  std::vector<std::string> found;
  const auto compare = [&](const char* name, const auto& is,
                           const auto& asked) {
    if (is != asked)
      found.push_back(absl::StrCat(name, " is ", is, ", not ", asked));
  };
  compare("dim", existing.dim, wanted.dim);
  compare("optimizer", ToString(existing.optimizer),
          ToString(wanted.optimizer));
  compare("initializer", ToString(existing.initializer),
          ToString(wanted.initializer));
  compare("seed", existing.seed.value_or(0), wanted.seed.value_or(0));
  compare("layout", std::string(ToString(existing.layout)),
          ToString(wanted.layout));
  return absl::StrJoin(found, "; ");
}

}  // namespace sherwood
