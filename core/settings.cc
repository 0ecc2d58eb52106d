#include "core/settings.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "core/limits.h"
#include "sherwood/key.h"

namespace sherwood {
namespace {

using enum Setting::Range;
using Settings = std::vector<Setting>;

// This limit leaves room for any initial value to be finite.
constexpr float kMaxSetting = 1e30F;
constexpr float kMaxFloat16 = 65504;
constexpr uint32_t kDefaultHalfLifeSeconds = 3600;

// SGD and the Adagrads have had weight decay since format version 2.
Setting WeightDecay(float& value) {
  return {"weight_decay", &value, kNotNegative, 2};
}

Settings List(Sgd& o) {
  return {{"lr", &o.lr, kNotNegative}, WeightDecay(o.weight_decay)};
}
template <typename O>
  requires std::same_as<O, Adagrad> || std::same_as<O, RowwiseAdagrad>
Settings List(O& o) {
  return {{"lr", &o.lr, kNotNegative},
          {"eps", &o.eps, kPositive},
          {"initial_accumulator", &o.initial_accumulator, kNotNegative},
          WeightDecay(o.weight_decay)};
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

absl::Status CheckAtMost(const char* name, uint64_t value, uint64_t most) {
  return value <= most
             ? absl::OkStatus()
             : Invalid(name, " must be at most ", most, ", not ", value);
}

// These return how far from zero an initial value can be.
float Reach(const Uniform& i) { return std::max(-i.low, i.high); }
float Reach(const Constant& i) { return std::abs(i.value); }
float Reach(const auto& normal) {
  return std::abs(normal.mean) + 8 * normal.stddev;
}

template <typename Choice>
std::string Describe(Choice& choice) {
  const auto format = [](std::string* out, const Setting& setting) {
    absl::StrAppend(out, setting.name, "=", ToString(*setting.value));
  };
  Settings settings = SettingsOf(choice);
  std::erase_if(settings, std::mem_fn(&Setting::IsLeftOut));
  return absl::StrCat(KindName(choice), "(",
                      absl::StrJoin(settings, ", ", format), ")");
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
  return kLayoutNames.at(static_cast<size_t>(layout));
}

const char* ToString(Dtype dtype) {
  return kDtypeNames.at(static_cast<size_t>(dtype));
}

const char* ToString(Eviction eviction) {
  return kEvictionNames.at(static_cast<size_t>(eviction));
}

std::string ToString(const Retention& retention) {
  std::vector<std::string> given;
  const auto add = [&]<typename T>(const char* name, T Retention::* setting) {
    if (retention.*setting == Retention().*setting) return;
    if constexpr (std::is_integral_v<T>) {
      given.push_back(absl::StrCat(name, "=", retention.*setting));
    } else {
      given.push_back(absl::StrCat(name, "=", ToString(retention.*setting)));
    }
  };
  add("min_count", &Retention::min_count);
  add("admit_probability", &Retention::admit_probability);
  add("ttl_seconds", &Retention::ttl_seconds);
  add("max_rows", &Retention::max_rows);
  add("eviction", &Retention::eviction);
  add("half_life_seconds", &Retention::half_life_seconds);
  return given.empty() ? "all" : absl::StrJoin(given, ", ");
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

absl::Status CheckShrink(uint32_t max_age_seconds, uint32_t min_count) {
  if (max_age_seconds == 0 && min_count == 0)
    return Invalid("a shrink needs a max_age_seconds or a min_count above 0");
  RETURN_IF_ERROR(
      CheckAtMost("max_age_seconds", max_age_seconds, kMaxAgeSeconds));
  return CheckAtMost("min_count", min_count, kMaxCount);
}

absl::StatusOr<Retention> Complete(Retention retention) {
  auto& [min_count, probability, ttl, max_rows, eviction, half_life] =
      retention;
  min_count = std::max(min_count, 1U);
  RETURN_IF_ERROR(CheckAtMost("min_count", min_count, kMaxCount));
  if (!(probability > 0 && probability <= 1))
    return Invalid("admit_probability must be above 0 and at most 1, not ",
                   ToString(probability));
  if (min_count > 1 && probability < 1)
    return Invalid(
        "a table admits by min_count or by admit_probability, not both: set "
        "the other to 1");
  RETURN_IF_ERROR(CheckAtMost("ttl_seconds", ttl, kMaxAgeSeconds));
  RETURN_IF_ERROR(CheckAtMost("max_rows", max_rows, kMaxMaxRows));
  RETURN_IF_ERROR(CheckAtMost("half_life_seconds", half_life, kMaxAgeSeconds));
  if (eviction > Eviction::kLfu) return Invalid("unknown eviction");
  if (eviction == Eviction::kNone && max_rows > 0) eviction = Eviction::kLru;
  if (eviction != Eviction::kLfu && half_life > 0)
    return Invalid("half_life_seconds needs eviction by lfu");
  if (eviction == Eviction::kLfu && half_life == 0)
    half_life = kDefaultHalfLifeSeconds;
  return retention;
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
  if (config.dtype > Dtype::kBfloat16) return Invalid("unknown dtype");
  if (config.dtype == Dtype::kFloat16 &&
      std::visit([](const auto& kind) { return Reach(kind); },
                 config.initializer) > kMaxFloat16)
    return Invalid(ToString(config.initializer), " is too large for float16");
  ASSIGN_OR_RETURN(config.retention, Complete(config.retention));
  if (!config.seed) config.seed = KeyOf(config.name);
  return config;
}

bool SameButForAlterations(TableConfig a, const TableConfig& b) {
  if (a.optimizer.index() != b.optimizer.index()) return false;
  a.name = b.name;
  a.optimizer = b.optimizer;
  a.retention = b.retention;
  a.spill = b.spill;
  return a == b;
}

namespace {

// Calls visit(bit, a's value, b's value) for each setting that can be altered.
template <typename Visit>
void ForAlterable(TableConfig& a, TableConfig b, Visit visit) {
  if (a.optimizer.index() == b.optimizer.index()) {
    const Settings of_a = SettingsOf(a.optimizer),
                   of_b = SettingsOf(b.optimizer);
    for (size_t i = 0; i < of_a.size(); ++i)
      visit(SettingSet{1} << i, *of_a[i].value, *of_b[i].value);
  }
  Retention &x = a.retention, &y = b.retention;
  visit(1 << 16, x.min_count, y.min_count);
  visit(1 << 17, x.admit_probability, y.admit_probability);
  visit(1 << 18, x.ttl_seconds, y.ttl_seconds);
  visit(1 << 19, x.max_rows, y.max_rows);
  visit(1 << 20, x.eviction, y.eviction);
  visit(1 << 21, x.half_life_seconds, y.half_life_seconds);
  visit(kSpillSetting, a.spill, b.spill);
}

}  // namespace

SettingSet Alterations(TableConfig a, const TableConfig& b) {
  SettingSet differing = 0;
  ForAlterable(a, b, [&](SettingSet bit, auto x, auto y) {
    if (x != y) differing |= bit;
  });
  return differing;
}

TableConfig AsAltered(TableConfig config, const TableRecord& table) {
  if ((table.altered & kInheritedSeed) != 0 &&
      config.seed == KeyOf(config.name))
    config.seed = table.config.seed;
  ForAlterable(config, table.config,
               [&](SettingSet bit, auto& own, auto altered) {
                 if ((table.altered & bit) != 0) own = altered;
               });
  return config;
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
  compare("dtype", std::string(ToString(existing.dtype)),
          ToString(wanted.dtype));
  compare("retention", absl::StrCat("(", ToString(existing.retention), ")"),
          absl::StrCat("(", ToString(wanted.retention), ")"));
  compare("spill", std::string(existing.spill ? "on" : "off"),
          wanted.spill ? "on" : "off");
  return absl::StrJoin(found, "; ");
}

absl::Status ExistsWithOtherSettings(const TableConfig& existing,
                                     const TableConfig& wanted) {
  std::string message = absl::StrCat(
      "table '", existing.name,
      "' exists with other settings: ", Differences(existing, wanted));
  if (existing.spill != wanted.spill)
    absl::StrAppend(
        &message, ". Alter the table to change that, as with `sherwood alter ",
        existing.name, wanted.spill ? " --spill`" : " --no-spill`");
  return absl::AlreadyExistsError(message);
}

absl::Status CannotSpill(const std::string& table) {
  return absl::FailedPreconditionError(absl::StrCat(
      "table '", table,
      "' cannot spill, since the server has no data directory for its cold "
      "rows: start it with --data-dir, and without --in-memory"));
}

}  // namespace sherwood
