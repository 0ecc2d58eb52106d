// sherwood::cuda::Lookup, for sherwood.torch.

#include <nanobind/stl/shared_ptr.h>

#include "client/python/native/lookup_arguments.h"
#include "client/python/native/unique_keys.h"
#include "core/half.h"

namespace sherwood::python {
namespace {

// `memory` is a sherwood.torch._kernels._Memory. Python keeps it for as long as
// it keeps the lookup.
cuda::Allocator AllocatorOf(nb::handle memory) {
  return {[memory](size_t bytes, cuda::Stream) {
            uintptr_t address = 0;
            WithGil([&] {
              address = nb::cast<uintptr_t>(memory.attr("allocate")(bytes));
            });
            return At<void>(address);
          },
          [memory](void* address) {
            const nb::gil_scoped_acquire gil;
            const nb::error_scope keeps_any_error;
            memory.attr("free")(reinterpret_cast<uintptr_t>(address));
          }};
}

// The lookup's own copy of the keys lasts only until its next pull.
std::shared_ptr<UniqueKeys> CopyUniqueKeys(const cuda::Lookup& lookup) {
  const std::vector<cuda::TablePlace> places = lookup.places();
  auto unique = std::make_shared<UniqueKeys>();
  if (places.empty()) return unique;
  unique->storage =
      PooledArray<Key>(places.back().first_count + places.back().keys.size());
  for (const cuda::TablePlace& place : places) {
    const std::span<Key> keys =
        unique->storage.span().subspan(place.first_count, place.keys.size());
    std::ranges::copy(place.keys, keys.begin());
    unique->Add(place.table, keys);
  }
  return unique;
}

std::shared_ptr<UniqueKeys> PullOnDevice(cuda::Lookup& lookup,
                                         const InputArguments& arguments,
                                         PullMode mode,
                                         std::optional<int64_t> padding,
                                         uintptr_t stream) {
  const std::vector<cuda::Feature> features = FeaturesOf(arguments);
  return Wait([&]() -> absl::StatusOr<std::shared_ptr<UniqueKeys>> {
    RETURN_IF_ERROR(
        lookup.StartPull(features, At<CUstream_st>(stream), mode, padding));
    RETURN_IF_ERROR(lookup.AwaitRows(At<CUstream_st>(stream)));
    return CopyUniqueKeys(lookup);
  });
}

void ExpandOnDevice(cuda::Lookup& lookup, uint8_t dtype, uintptr_t buffer,
                    const MatrixArguments& outputs, uintptr_t stream) {
  Wait([&] {
    return lookup.FinishPull(
        Dtype{dtype}, MatricesOf<void>(outputs, buffer, BytesOf(Dtype{dtype})),
        At<CUstream_st>(stream));
  });
}

void ReduceOnDevice(cuda::Lookup& lookup, uint8_t dtype,
                    const MatrixArguments& gradients, uintptr_t values,
                    uintptr_t counts, uintptr_t stream) {
  Wait([&] {
    return lookup.ReduceInto(Dtype{dtype}, MatricesOf<const void>(gradients),
                             At<float>(values), At<uint32_t>(counts),
                             At<CUstream_st>(stream));
  });
}

}  // namespace

void BindKernelLookup(nb::module_& module) {
  nb::class_<cuda::Lookup>(module, "KernelLookup")
      .def(nb::new_([](const Client& client, nb::handle memory) {
             return Wait([&] {
               return cuda::Lookup::Create(client, AllocatorOf(memory));
             });
           }),
           nb::keep_alive<0, 3>())
      .def("pull", PullOnDevice, nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg())
      .def("expand", ExpandOnDevice)
      .def("reduce", ReduceOnDevice);
}

}  // namespace sherwood::python
