// The edge between Python and the client: statuses become exceptions here, and
// the GIL is let go.

#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "base/status.h"

namespace sherwood::python {

namespace nb = nanobind;

// Makes a str, in which bytes that are not UTF-8 are escaped.
nb::object Text(absl::string_view text);

// Returns the sherwood.Error for a status, or None if it is OK.
nb::object ErrorOf(const absl::Status& status);

[[noreturn]] void Raise(const absl::Status& status);

inline void Take(const absl::Status& status) {
  if (!status.ok()) Raise(status);
}
template <typename T>
T Take(absl::StatusOr<T> result) {
  Take(result.status());
  return *std::move(result);
}

// Runs `work` without the GIL. Python's signal handlers still run, and if one
// raises, the wait for servers ends and its exception is thrown from here.
void WithoutGil(absl::FunctionRef<void()> work);

// Lets the `work` of WithoutGil call Python. What this raises is treated as a
// signal handler's exception is.
void WithGil(absl::FunctionRef<void()> work);

// Makes a call of the client's, and returns its value or raises its failure.
template <typename Call>
auto Wait(Call call) {
  std::optional<decltype(call())> result;
  WithoutGil([&] { result.emplace(call()); });
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): or it has thrown.
  return Take(*std::move(result));
}

template <typename T>
std::string Expected() {
  if constexpr (std::is_same_v<T, bool>) {
    return "True or False";
  } else if constexpr (std::is_integral_v<T>) {
    return absl::StrCat("an integer from ", std::numeric_limits<T>::min(),
                        " to ", std::numeric_limits<T>::max());
  } else if constexpr (std::is_floating_point_v<T>) {
    return "a number";
  } else if constexpr (std::is_same_v<T, std::string>) {
    return "a string";
  } else {
    return "a dict of strings";
  }
}

[[noreturn]] void RaiseMustBe(const char* name, const std::string& expected,
                              nb::handle value);

// Converts what a user gave, with an error that names it.
template <typename T>
T As(nb::handle value, const char* name) {
  T result = {};
  if (!nb::try_cast(value, result)) RaiseMustBe(name, Expected<T>(), value);
  return result;
}

// Converts an attribute of that name, as As does.
template <typename T>
void Read(nb::handle object, const char* name, T& field) {
  field = As<T>(object.attr(name), name);
}

// Converts a name to an enumerator. `names` are in the order of the enum.
template <typename Enum, size_t kCount>
Enum Named(nb::handle value, const char* name,
           const std::array<const char*, kCount>& names) {
  for (size_t i = 0; i < kCount; ++i) {
    if (nb::isinstance<nb::str>(value) && value.equal(nb::str(names[i])))
      return static_cast<Enum>(i);
  }
  RaiseMustBe(name, absl::StrCat("one of '", absl::StrJoin(names, "', '"), "'"),
              value);
}

// Each adds its part of the client to the module.
void BindRows(nb::module_& module);
void BindAdmin(nb::module_& module);
void BindFrozen(nb::module_& module);
void BindLookup(nb::module_& module);
void BindKernelLookup(nb::module_& module);

}  // namespace sherwood::python
