// Frozen tables. The package has already made each array contiguous and of its
// type.

#include "client/python/native/arrays.h"
#include "client/python/native/edge.h"
#include "core/weight_codec.h"
#include "sherwood/frozen_table.h"

namespace sherwood::python {
namespace {

void LookUpFrozen(const FrozenTable& table, const Array<const Key>& keys,
                  Pooling pooling, const Array<const int64_t>& offsets,
                  const Array<const float>& weights, const Array<float>& rows,
                  const Array<bool>& found) {
  const LookupOptions options = {{pooling, SpanOf(offsets), SpanOf(weights)},
                                 SpanOf(found)};
  Wait([&] { return table.Lookup(SpanOf(keys), SpanOf(rows), options); });
}

void VerifyFrozen(const FrozenTable& table) {
  const auto until_ctrl_c = [](uint64_t, uint64_t) {
    bool go_on = false;
    WithGil([&] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      go_on = true;
    });
    return go_on;
  };
  Wait([&] { return table.Verify(until_ctrl_c); });
}

}  // namespace

void BindFrozen(nb::module_& module) {
  nb::class_<FrozenTable::Cursor>(module, "FrozenCursor").def(nb::init<>());
  nb::class_<FrozenTable>(module, "FrozenTable")
      .def("__init__",
           [](FrozenTable* self, const nb::bytes& path) {
             const std::string name(path.c_str(), path.size());
             new (self)
                 FrozenTable(Wait([&] { return FrozenTable::Open(name); }));
           })
      .def("describe",
           [](const FrozenTable& table) {
             return nb::make_tuple(Text(table.name()), table.dim(),
                                   ToString(table.precision()), table.rows());
           })
      .def("lookup", LookUpFrozen, nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg().none(), nb::arg(), nb::arg().none())
      .def("read",
           [](const FrozenTable& table, FrozenTable::Cursor& cursor,
              const Array<Key>& keys, const Array<float>& rows) {
             return Wait([&] {
               return table.Read(cursor, SpanOf(keys), SpanOf(rows));
             });
           })
      .def("verify", VerifyFrozen);
}

}  // namespace sherwood::python
