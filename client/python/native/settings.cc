#include "client/python/native/settings.h"

#include <cmath>

#include "absl/strings/numbers.h"
#include "client/transport/transport_choice.h"
#include "core/settings.h"

namespace sherwood::python {
namespace {

using namespace nb::literals;

nb::object SettingsClass(const char* name) {
  return nb::module_::import_("sherwood._settings").attr(name);
}

// Widens a float so that 0.05 comes back as 0.05, and not as
// 0.05000000074505806.
double Shortest(float value) {
  double wide = value;
  return absl::SimpleAtod(ToString(value), &wide) ? wide : value;
}

template <typename Choice>
Choice ReadChoice(nb::handle object, const char* name, const char* expected) {
  std::string kind;
  nb::try_cast(nb::getattr(object, "_kind", nb::none()), kind);
  std::optional<Choice> choice = KindNamed<Choice>(kind);
  if (!choice || object.is_type()) RaiseMustBe(name, expected, object);
  for (const Setting& setting : SettingsOf(*choice))
    Read(object, setting.name, *setting.value);
  return *choice;
}

template <typename Choice>
nb::object ChoiceToPython(Choice choice) {
  nb::dict fields;
  for (const Setting& setting : SettingsOf(choice))
    fields[setting.name] = Shortest(*setting.value);
  return SettingsClass("KINDS")[KindName(choice)](**fields);
}

Credentials ReadCredentials(nb::handle object) {
  if (!nb::isinstance(object, SettingsClass("Credentials")))
    RaiseMustBe("credentials", "sherwood.Credentials", object);
  const auto text = [&](const char* name) -> std::string {
    const nb::object value = object.attr(name);
    if (value.is_none()) return "";
    return As<std::string>(
        nb::hasattr(value, "__fspath__") ? value.attr("__fspath__")() : value,
        name);
  };
  return {text("tls_ca"), text("tls_server_name"), text("client_cert"),
          text("client_key"), text("token_file")};
}

}  // namespace

ClientOptions ReadClientOptions(nb::handle object) {
  ClientOptions options;
  // The client refuses both ends of this range.
  const auto seconds = As<double>(object.attr("timeout"), "timeout");
  options.timeout = std::chrono::milliseconds(
      std::llround(std::fmin(std::fmax(seconds, 0), 1e9) * 1000));
  Read(object, "max_async_calls", options.max_async_calls);
  Read(object, "accept_data_loss", options.accept_data_loss);
  if (const nb::object given = object.attr("credentials"); !given.is_none())
    options.credentials = ReadCredentials(given);
  options.wire_dtype =
      Named<Dtype>(object.attr("wire_dtype"), "wire_dtype", kDtypeNames);
  options.gradient_dtype = Named<Dtype>(object.attr("gradient_dtype"),
                                        "gradient_dtype", kDtypeNames);
  if (const nb::object given = object.attr("transport"); !given.is_none())
    options.transport =
        Named<Transport>(given, "transport", internal::kTransportNames);
  Read(object, "pool_on_servers", options.pool_on_servers);
  return options;
}

Optimizer ReadOptimizer(nb::handle optimizer) {
  return ReadChoice<Optimizer>(optimizer, "optimizer",
                               "one of Sherwood's, such as sherwood.Adagrad()");
}

Retention ReadRetention(nb::handle object) {
  Retention retention;
  Read(object, "min_count", retention.min_count);
  Read(object, "admit_probability", retention.admit_probability);
  Read(object, "ttl_seconds", retention.ttl_seconds);
  Read(object, "max_rows", retention.max_rows);
  retention.eviction =
      Named<Eviction>(object.attr("eviction"), "eviction", kEvictionNames);
  Read(object, "half_life_seconds", retention.half_life_seconds);
  return retention;
}

TableConfig ReadTableConfig(nb::handle object) {
  TableConfig config;
  Read(object, "name", config.name);
  Read(object, "dim", config.dim);
  config.optimizer = ReadOptimizer(object.attr("optimizer"));
  config.initializer =
      ReadChoice<Initializer>(object.attr("initializer"), "initializer",
                              "one of Sherwood's, such as sherwood.Uniform()");
  if (!object.attr("seed").is_none())
    Read(object, "seed", config.seed.emplace());
  config.layout = Named<Layout>(object.attr("layout"), "layout", kLayoutNames);
  config.dtype = Named<Dtype>(object.attr("dtype"), "dtype", kDtypeNames);
  config.retention = ReadRetention(object);
  Read(object, "spill", config.spill);
  return config;
}

nb::object ToPython(const TableConfig& config) {
  const Retention& retention = config.retention;
  return SettingsClass("TableConfig")(
      "name"_a = config.name, "dim"_a = config.dim,
      "optimizer"_a = ChoiceToPython(config.optimizer),
      "initializer"_a = ChoiceToPython(config.initializer),
      "seed"_a = config.seed, "layout"_a = ToString(config.layout),
      "dtype"_a = ToString(config.dtype), "min_count"_a = retention.min_count,
      "admit_probability"_a = Shortest(retention.admit_probability),
      "ttl_seconds"_a = retention.ttl_seconds,
      "max_rows"_a = retention.max_rows,
      "eviction"_a = ToString(retention.eviction),
      "half_life_seconds"_a = retention.half_life_seconds,
      "spill"_a = config.spill);
}

}  // namespace sherwood::python
