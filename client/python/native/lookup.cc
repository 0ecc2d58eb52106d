// sherwood::cuda::Lookup. Tensors and streams come as addresses, which is how
// the module works with any PyTorch without linking one.

#include "sherwood/cuda/lookup.h"

#include "client/python/native/edge.h"

namespace sherwood::python {
namespace {

template <typename T>
T* At(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Table, keys, key count, pooling, offsets, bag count and weights.
using FeatureArguments = std::tuple<const Table*, uintptr_t, int64_t, Pooling,
                                    uintptr_t, int64_t, uintptr_t>;
// Of fp32: an address and a row stride.
using MatrixArguments = std::vector<std::tuple<uintptr_t, int64_t>>;

template <typename Void>
std::vector<cuda::BasicMatrix<Void>> MatricesOf(
    const MatrixArguments& arguments) {
  std::vector<cuda::BasicMatrix<Void>> matrices;
  matrices.reserve(arguments.size());
  for (const auto& [data, row_stride] : arguments)
    matrices.push_back({At<Void>(data), row_stride});
  return matrices;
}

void PullOnDevice(cuda::Lookup& lookup,
                  const std::vector<FeatureArguments>& arguments,
                  const MatrixArguments& outputs, uintptr_t stream,
                  PullMode mode) {
  std::vector<cuda::Feature> features;
  features.reserve(arguments.size());
  for (const auto& [table, keys, key_count, pooling, offsets, bag_count,
                    weights] : arguments) {
    features.push_back({*table,
                        {At<Key>(keys), key_count, pooling,
                         At<int64_t>(offsets), bag_count, At<float>(weights)}});
  }
  Wait([&] {
    RETURN_IF_ERROR(lookup.StartPull(features, At<CUstream_st>(stream), mode));
    return lookup.FinishPull(Dtype::kFloat32, MatricesOf<void>(outputs),
                             At<CUstream_st>(stream));
  });
}

// A view that DLPack can hand to PyTorch. It is valid until the next pull.
template <typename T>
nb::object ViewOf(const T* data, std::initializer_list<size_t> shape,
                  int device) {
  return nb::ndarray<nb::array_api, T>(
             const_cast<T*>(data), shape, {}, {}, nb::dtype<T>(),
             device < 0 ? nb::device::cpu::value : nb::device::cuda::value,
             std::max(device, 0))
      .cast(nb::rv_policy::reference);
}

// Returns each table's name, unique keys, counts and gradients.
nb::list Reduce(cuda::Lookup& lookup, const MatrixArguments& gradients,
                uintptr_t stream, int device) {
  Wait([&] {
    return lookup.Reduce(Dtype::kFloat32, MatricesOf<const void>(gradients),
                         At<CUstream_st>(stream));
  });
  nb::list tables;
  for (const auto& [table, size, keys, counts, values] :
       lookup.gradients().tables) {
    if (size == 0) continue;
    // PyTorch can do little with unsigned types.
    tables.append(nb::make_tuple(
        table.config().name,
        ViewOf(reinterpret_cast<const int64_t*>(keys), {size}, device),
        ViewOf(reinterpret_cast<const int32_t*>(counts), {size}, device),
        ViewOf(values, {size, table.dim()}, device)));
  }
  return tables;
}

}  // namespace

void BindLookup(nb::module_& module) {
  nb::class_<cuda::Lookup>(module, "Lookup")
      .def(nb::new_([](const Client& client) {
        return Wait([&] { return cuda::Lookup::Create(client); });
      }))
      .def("pull", PullOnDevice)
      .def("reduce", Reduce);
}

}  // namespace sherwood::python
