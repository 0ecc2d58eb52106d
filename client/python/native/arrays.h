// NumPy arrays, as the bindings take and return them.

#pragma once

#include <nanobind/ndarray.h>

#include <optional>
#include <span>

#include "client/python/native/edge.h"

namespace sherwood::python {

// None becomes an empty array, where a binding allows it.
template <typename T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
template <typename T>
using MaybeArray = std::optional<Array<T>>;

template <typename T>
std::span<T> SpanOf(const Array<T>& array) {
  return {array.data(), array.size()};
}

template <typename T>
std::span<T> SpanOf(const MaybeArray<T>& array) {
  return array ? SpanOf(*array) : std::span<T>();
}

// Copies values into a new NumPy array.
template <typename T>
nb::object ToNumpy(std::span<const T> values) {
  return nb::ndarray<nb::numpy, T>(const_cast<T*>(values.data()),
                                   {values.size()})
      .cast(nb::rv_policy::copy);
}

}  // namespace sherwood::python
