// Pulls, writes and scans. The package has already made each array contiguous
// and of its type, so nothing is converted here.

#include "absl/strings/str_join.h"
#include "client/calls/scan_call.h"
#include "client/python/native/arrays.h"
#include "client/python/native/settings.h"
#include "client/session.h"
#include "client/table_registry.h"
#include "sherwood/client.h"

namespace sherwood::python {
namespace {

using BagsArguments =
    std::tuple<Pooling, MaybeArray<const int64_t>, MaybeArray<const float>>;
using PullArguments = std::tuple<const Table*, Array<const Key>, BagsArguments,
                                 Array<float>, MaybeArray<bool>>;
using PushArguments = std::tuple<const Table*, Array<const Key>, BagsArguments,
                                 Array<const float>, MaybeArray<const uint32_t>,
                                 std::optional<float>, std::optional<int64_t>>;

Bags BagsOf(const BagsArguments& arguments) {
  const auto& [pooling, offsets, weights] = arguments;
  return {pooling, SpanOf(offsets), SpanOf(weights)};
}

void Pull(const Client& client, const std::vector<PullArguments>& arguments,
          PullMode mode) {
  std::vector<PullBatch> batches;
  batches.reserve(arguments.size());
  for (const auto& [table, keys, bags, rows, found] : arguments)
    batches.push_back(
        {*table, SpanOf(keys), SpanOf(rows), {BagsOf(bags), SpanOf(found)}});
  Wait([&] { return client.Pull(batches, mode); });
}

// Pushes to a Client or a Group.
template <typename Target>
void Push(const Target& target, const std::vector<PushArguments>& arguments,
          Receipt* receipt) {
  std::vector<PushBatch> batches;
  batches.reserve(arguments.size());
  for (const auto& [table, keys, bags, gradients, counts, rate, time_us] :
       arguments) {
    PushOptions options = {BagsOf(bags), SpanOf(counts), rate};
    if (time_us)
      options.event_time.emplace(std::chrono::microseconds(*time_us));
    batches.push_back({*table, SpanOf(keys), SpanOf(gradients), options});
  }
  Wait([&] { return target.Push(batches, receipt); });
}

void HashStrings(const nb::list& strings, const Array<Key>& keys) {
  for (size_t i = 0; i < keys.size(); ++i) {
    const nb::object string = strings[i];
    if (nb::bytes bytes; nb::try_cast(string, bytes)) {
      keys.data()[i] = KeyOf({bytes.c_str(), bytes.size()});
    } else {
      keys.data()[i] = KeyOf(As<std::string>(string, "what keys_of hashes"));
    }
  }
}

void BindReceipt(nb::module_& module) {
  static constexpr std::array kOutcomeNames = {"applied", "not_applied",
                                               "partly_applied", "unknown"};
  nb::class_<Receipt>(module, "Receipt")
      .def(nb::init<>())
      .def("outcome",
           [](const Receipt& receipt) {
             return kOutcomeNames[static_cast<size_t>(receipt.outcome())];
           })
      .def("overflowed_rows", &Receipt::overflowed_rows)
      .def("turned_away",
           [](const Receipt& receipt) {
             nb::dict by_table;
             for (const auto& [table, keys] : receipt.turned_away())
               by_table[table.c_str()] = ToNumpy<Key>(keys);
             return by_table;
           })
      .def("resume",
           [](Receipt& receipt) { Wait([&] { return receipt.Resume(); }); });
}

// Returns the servers and the name by which another process would find the
// table now.
nb::tuple Locate(const Table& table) {
  const internal::OpenTable& open = internal::Internals::Of(table);
  internal::Cluster& cluster = *open.session->cluster;
  const TableInfo info = Wait(
      [&] { return internal::TableRegistry(cluster).Describe(open.record); });
  const internal::SharedRoutes routes = cluster.router->routes();
  std::vector<std::string> servers;
  for (const auto& shard : routes->shards) servers.push_back(shard->address());
  return nb::make_tuple(absl::StrJoin(servers, ","), info.config.name);
}

void BindTable(nb::module_& module) {
  nb::class_<Table>(module, "Table")
      .def("config",
           [](const Table& table) { return ToPython(table.config()); })
      .def("assign",
           [](const Table& table, const Array<const Key>& keys,
              const Array<const float>& rows, Receipt* receipt) {
             Wait([&] {
               return table.Assign(SpanOf(keys), SpanOf(rows), receipt);
             });
           })
      .def("erase",
           [](const Table& table, const Array<const Key>& keys,
              Receipt* receipt) {
             Wait([&] { return table.Erase(SpanOf(keys), receipt); });
           })
      .def("locate", Locate)
      .def("size", [](const Table& table) {
        return Wait([&] { return table.Size(); });
      });
  nb::class_<internal::ScanCall>(module, "Scan")
      .def(nb::init<const Table&>())
      .def("next", [](internal::ScanCall& scan) {
        const ScanPage page = Wait([&] { return scan.Next(); });
        return nb::make_tuple(ToNumpy(page.keys), ToNumpy(page.rows),
                              ToNumpy(page.counts));
      });
}

Client Connect(nb::handle servers, nb::handle options) {
  return Wait([servers = As<std::string>(servers, "servers"),
               options = ReadClientOptions(options)] {
    return Client::Connect(servers, options);
  });
}

Group JoinGroup(const Client& client, nb::handle group) {
  GroupOptions options;
  Read(group, "name", options.name);
  Read(group, "size", options.size);
  Read(group, "worker", options.worker);
  options.reduction =
      Named<Reduction>(group.attr("reduction"), "reduction", kReductionNames);
  return Wait([&] { return client.JoinGroup(options); });
}

}  // namespace

void BindRows(nb::module_& module) {
  nb::enum_<Pooling>(module, "Pooling")
      .value("NONE", Pooling::kNone)
      .value("SUM", Pooling::kSum)
      .value("MEAN", Pooling::kMean);
  nb::enum_<PullMode>(module, "PullMode")
      .value("TRAINING", PullMode::kTraining)
      .value("EVALUATION", PullMode::kEvaluation);
  BindReceipt(module);
  BindTable(module);
  nb::class_<Group>(module, "Group")
      .def("push", Push<Group>)
      .def("leave",
           [](const Group& group) { Wait([&] { return group.Leave(); }); });
  nb::class_<Client>(module, "Client")
      .def("create_table",
           [](const Client& client, nb::handle config, bool exist_ok) {
             return Wait([&, config = ReadTableConfig(config)] {
               return client.CreateTable(config, {exist_ok});
             });
           })
      .def(
          "open_table",
          [](const Client& client, nb::handle name) {
            return Wait([&, name = As<std::string>(name, "name")] {
              return client.OpenTable(name);
            });
          },
          nb::arg().none())
      .def("pull", Pull)
      .def("push", Push<Client>)
      .def("join_group", JoinGroup);
  module.def("connect", Connect, nb::arg().none(), nb::arg());
  module.def("hash_strings", HashStrings);
}

}  // namespace sherwood::python
