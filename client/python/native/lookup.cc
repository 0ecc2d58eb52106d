// What sherwood.torch needs besides the kernels: lookups on the CPU, pushes of
// any lookup's gradients, and news of a table's renames and restores.

#include <nanobind/stl/shared_ptr.h>

#include "client/calls/counted_batches.h"
#include "client/python/native/arrays.h"
#include "client/python/native/host_lookup.h"
#include "client/python/native/lookup_arguments.h"
#include "client/session.h"
#include "client/table_registry.h"

namespace sherwood::python {
namespace {

// For each lookup, its keys and the address of its sums on the host.
using SumArguments = std::vector<std::tuple<const UniqueKeys*, uintptr_t>>;

// Pushes to a Client or a Group.
template <typename Target>
void PushSums(const Target& target, const SumArguments& sums,
              const std::map<std::string, float>& rates,
              std::optional<int64_t> time_us, Receipt* receipt) {
  PushOptions options;
  if (time_us) options.event_time.emplace(std::chrono::microseconds(*time_us));
  Wait([&] {
    std::vector<PushBatch> batches;
    for (const auto& [unique, address] : sums) {
      const float* const values = At<float>(address);
      const uint32_t* const counts =
          At<uint32_t>(address) + unique->value_count;
      for (const auto& [table, keys, first_count, first_value] :
           unique->tables) {
        options.counts = {counts + first_count, keys.size()};
        options.learning_rate = rates.at(table.config().name);
        internal::AddCounted({table,
                              keys,
                              {values + first_value, keys.size() * table.dim()},
                              options},
                             batches);
      }
    }
    return target.Push(batches, receipt);
  });
}

// Returns each table's name, dim and keys, and where its counts and its values
// start.
nb::list Described(const UniqueKeys& unique) {
  nb::list tables;
  for (const auto& [table, keys, first_count, first_value] : unique.tables) {
    // PyTorch can do little with unsigned types.
    const std::span signed_keys(reinterpret_cast<const int64_t*>(keys.data()),
                                keys.size());
    tables.append(
        nb::make_tuple(table.config().name, table.dim(), ToNumpy(signed_keys),
                       unique.value_count + first_count, first_value));
  }
  return tables;
}

// Returns an uninitialized array, which goes back to the client's pool.
auto PooledFloats(size_t size) {
  auto array = std::make_unique<PooledArray<float>>(size);
  float* const data = array->data();
  const nb::capsule owner(array.release(), [](void* owned) noexcept {
    delete static_cast<PooledArray<float>*>(owned);
  });
  return nb::ndarray<nb::numpy, float>(data, {size}, owner);
}

// Returns the id of each table's last restore, as far as this client has heard.
std::vector<uint64_t> KnownRestores(const std::vector<const Table*>& tables) {
  std::vector<uint64_t> ids;
  ids.reserve(tables.size());
  for (const Table* table : tables) {
    const auto& [session, record] = internal::Internals::Of(*table);
    ids.push_back(
        session->cluster->known_tables.Latest(record)->origin.restore_id);
  }
  return ids;
}

uint64_t LastRestore(const Table& table) {
  const internal::OpenTable& open = internal::Internals::Of(table);
  return Wait([&] {
           return internal::TableRegistry(*open.session->cluster)
               .Reopen(open.record);
         })
      .origin.restore_id;
}

std::string CurrentName(const Table& table) {
  const internal::OpenTable& open = internal::Internals::Of(table);
  return Wait([&] {
    return internal::TableRegistry(*open.session->cluster).NameOf(open.record);
  });
}

}  // namespace

void BindLookup(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<UniqueKeys>(module, "UniqueKeys")
      .def_ro("key_count", &UniqueKeys::key_count)
      .def_ro("value_count", &UniqueKeys::value_count)
      .def("tables", Described);
  nb::class_<HostLookup>(module, "HostLookup")
      .def("unique_keys", &HostLookup::unique_keys)
      .def("expand",
           [](const HostLookup& lookup, uintptr_t buffer,
              const MatrixArguments& outputs) {
             WithoutGil([&] {
               lookup.Expand(MatricesOf<void>(outputs, buffer, sizeof(float)));
             });
           })
      .def("reduce", [](const HostLookup& lookup,
                        const MatrixArguments& gradients, uintptr_t sums) {
        WithoutGil([&] {
          lookup.Reduce(MatricesOf<const void>(gradients), At<float>(sums));
        });
      });
  module.def(
      "pull_on_host",
      [](const Client& client, const InputArguments& features, PullMode mode,
         std::optional<int64_t> padding) {
        return Wait([&] {
          return HostLookup::Pull(client, FeaturesOf(features), mode, padding);
        });
      },
      nb::arg(), nb::arg(), nb::arg(), any);
  module.def("push_sums", PushSums<Client>, nb::arg(), nb::arg(), nb::arg(),
             any, nb::arg());
  module.def("push_sums", PushSums<Group>, nb::arg(), nb::arg(), nb::arg(), any,
             nb::arg());
  module.def("pooled_floats", PooledFloats);
  module.def("known_restores", KnownRestores);
  module.def("last_restore", LastRestore);
  module.def("current_name", CurrentName);
}

}  // namespace sherwood::python
