// Administration and checkpoints. What they report is made of the package's
// dataclasses.

#include "client/alter_table.h"
#include "client/python/native/settings.h"
#include "sherwood/client.h"

namespace sherwood::python {
namespace {

using namespace nb::literals;

nb::object InfoClass(const char* name) {
  return nb::module_::import_("sherwood._infos").attr(name);
}

nb::object InfoOf(std::chrono::system_clock::time_point time) {
  const nb::module_ datetime = nb::module_::import_("datetime");
  return datetime.attr("datetime")
      .attr("fromtimestamp")(
          std::chrono::duration<double>(time.time_since_epoch()).count(),
          datetime.attr("timezone").attr("utc"));
}

nb::object InfoOf(const Hits& hits) {
  return InfoClass("Hits")(hits.hot, hits.cold);
}

nb::object InfoOf(const TableInfo& info) {
  return InfoClass("TableInfo")(
      "config"_a = ToPython(info.config), "rows"_a = info.rows,
      "bytes"_a = info.bytes, "missing_shards"_a = info.missing_shards,
      "waiting_keys"_a = info.waiting_keys,
      "waiting_bytes"_a = info.waiting_bytes,
      "evicted_rows"_a = info.evicted_rows, "cold_rows"_a = info.cold_rows,
      "disk_bytes"_a = info.disk_bytes, "hits"_a = InfoOf(info.hits));
}

nb::object InfoOf(const GroupInfo& info) {
  return InfoClass("GroupInfo")(
      "name"_a = info.name, "size"_a = info.size,
      "reduction"_a = kReductionNames[static_cast<size_t>(info.reduction)],
      "generation"_a = info.generation, "step"_a = info.step,
      "left"_a = info.left, "missing"_a = info.missing,
      "broken"_a = Text(info.broken));
}

nb::object InfoOf(const FollowerInfo& info) {
  return InfoClass("FollowerInfo")(
      "source"_a = Text(info.source), "ready"_a = info.ready,
      "lag_s"_a = std::chrono::duration<double>(info.lag).count(),
      "version"_a = info.version, "checkpoint"_a = Text(info.checkpoint),
      "pinned"_a = info.pinned, "dtype"_a = Text(info.dtype),
      "trouble"_a = Text(info.trouble));
}

nb::object InfoOf(const SpillInfo& info) {
  return InfoClass("SpillInfo")(
      "hot_rows"_a = info.hot_rows, "cold_rows"_a = info.cold_rows,
      "disk_bytes"_a = info.disk_bytes,
      "disk_limit_bytes"_a = info.disk_limit_bytes,
      "hits"_a = InfoOf(info.hits), "disk_reads"_a = info.disk_reads,
      "failed_reads"_a = info.failed_reads,
      "written_bytes"_a = info.written_bytes, "full"_a = Text(info.full),
      "trouble"_a = Text(info.trouble));
}

nb::object InfoOf(const ServerInfo& info) {
  return InfoClass("ServerInfo")(
      "address"_a = info.address, "error"_a = ErrorOf(info.status),
      "version"_a = info.version, "shard"_a = info.shard,
      "shards"_a = info.shards, "slots"_a = info.slots,
      "uptime_s"_a = info.uptime_s, "tables"_a = info.tables,
      "rows"_a = info.rows, "row_memory_bytes"_a = info.row_memory_bytes,
      "resident_bytes"_a = info.resident_bytes,
      "memory_limit_bytes"_a = info.memory_limit_bytes,
      "memory_full"_a = info.memory_full, "time"_a = InfoOf(info.time),
      "pulled_keys"_a = info.pulled_keys, "written_keys"_a = info.written_keys,
      "errors"_a = info.errors, "copies"_a = info.copies,
      "draining"_a = info.draining, "lacks_etcd"_a = info.lacks_etcd,
      "zone"_a = info.zone, "etcd_trouble"_a = info.etcd_trouble,
      "is_outside"_a = info.is_outside, "lease_trouble"_a = info.lease_trouble,
      "redundancy"_a = InfoClass("Redundancy")(
          info.redundancy.replicas, info.redundancy.lost,
          info.redundancy.exposed, info.redundancy.moving,
          info.redundancy.crowded),
      "follower"_a = info.follower ? InfoOf(*info.follower) : nb::none(),
      "spill"_a = info.spill ? InfoOf(*info.spill) : nb::none());
}

nb::object InfoOf(const CheckpointInfo& info) {
  nb::dict metadata;
  for (const auto& [name, value] : info.metadata)
    metadata[Text(name)] = Text(value);
  nb::list tables;
  for (const auto& [config, rows, base] : info.tables) {
    tables.append(InfoClass("SavedTable")("config"_a = ToPython(config),
                                          "rows"_a = rows, "base"_a = base));
  }
  return InfoClass("CheckpointInfo")(
      "name"_a = Text(info.name), "error"_a = ErrorOf(info.status),
      "time"_a = InfoOf(info.time), "bytes"_a = info.bytes,
      "metadata"_a = metadata, "tables"_a = tables);
}

template <typename Info>
nb::list InfosOf(const std::vector<Info>& infos) {
  nb::list list;
  for (const Info& info : infos) list.append(InfoOf(info));
  return list;
}

template <auto kList>
nb::list List(const Client& client) {
  return InfosOf(Wait([&] { return (client.admin().*kList)(); }));
}

std::string NameOf(nb::handle name) { return As<std::string>(name, "name"); }

// Calls a method of Admin whose first argument is a name.
template <auto kMethod, typename... Arguments>
auto OnNamed(const Client& client, nb::handle name, const Arguments&... rest) {
  return Wait([&, name = NameOf(name)] {
    return (client.admin().*kMethod)(name, rest...);
  });
}

// Any part of the alteration may be None.
void Alter(const Client& client, nb::handle name, nb::handle optimizer,
           nb::handle retention, nb::handle spill) {
  Alteration alteration;
  if (!optimizer.is_none()) alteration.optimizer = ReadOptimizer(optimizer);
  if (!retention.is_none()) alteration.retention = ReadRetention(retention);
  if (!spill.is_none()) alteration.spill = As<bool>(spill, "spill");
  Wait([&, name = NameOf(name)] {
    return internal::AlterTable(client, name, alteration);
  });
}

nb::object Shrink(const Client& client, nb::handle name,
                  nb::handle max_age_seconds, nb::handle min_count,
                  bool dry_run) {
  const Shrunk shrunk = OnNamed<&Admin::ShrinkTable>(
      client, name,
      ShrinkOptions{As<uint32_t>(max_age_seconds, "max_age_seconds"),
                    As<uint32_t>(min_count, "min_count"), dry_run});
  return InfoClass("Shrunk")(shrunk.removed_rows, shrunk.removed_waiting_keys);
}

OnProgress ProgressTo(nb::handle function) {
  if (function.is_none()) return {};
  if (PyCallable_Check(function.ptr()) == 0)
    RaiseMustBe("on_progress", "a function", function);
  return [function](uint64_t done_bytes, uint64_t total_bytes) {
    WithGil([&] { function(done_bytes, total_bytes); });
  };
}

// To the client an empty list means all, which is None here.
std::vector<std::string> TablesOf(nb::handle tables) {
  if (tables.is_none()) return {};
  std::vector<std::string> names;
  if (nb::isinstance<nb::str>(tables) || !nb::try_cast(tables, names) ||
      names.empty())
    RaiseMustBe("tables", "a list of one or more names", tables);
  return names;
}

void CopyTable(const Client& client, nb::handle name, nb::handle config,
               nb::handle on_progress) {
  Wait([&, name = NameOf(name), config = ReadTableConfig(config),
        progress = ProgressTo(on_progress)] {
    return client.admin().CopyTable(name, config, progress);
  });
}

void RenameTable(const Client& client, nb::handle name, nb::handle new_name) {
  OnNamed<&Admin::RenameTable>(client, name,
                               As<std::string>(new_name, "new_name"));
}

void Drain(const Client& client, nb::handle address, nb::handle on_progress) {
  Wait([&, address = As<std::string>(address, "address"),
        progress = ProgressTo(on_progress)] {
    return client.admin().Drain(address, progress);
  });
}

void Abandon(const Client& client, nb::handle address) {
  Wait([&, address = As<std::string>(address, "address")] {
    return client.admin().Abandon(address);
  });
}

PendingSave BeginSave(const Client& client, nb::handle name, nb::handle tables,
                      bool incremental, nb::handle metadata, bool overwrite,
                      nb::handle attachment, nb::handle base, nb::handle job) {
  nb::bytes bytes;
  if (!nb::try_cast(attachment, bytes))
    RaiseMustBe("attachment", "bytes", attachment);
  const SaveOptions options = {
      TablesOf(tables),
      incremental,
      As<std::map<std::string, std::string>>(metadata, "metadata"),
      overwrite,
      {bytes.c_str(), bytes.size()},
      As<std::string>(base, "base"),
      As<std::string>(job, "job")};
  return Wait(
      [&, name = NameOf(name)] { return client.BeginSave(name, options); });
}

nb::object Restore(const Client& client, nb::handle name, nb::handle tables,
                   bool weights_only, bool live, nb::handle new_names,
                   nb::handle on_progress) {
  const RestoreOptions options = {
      TablesOf(tables), weights_only, live,
      As<std::map<std::string, std::string>>(new_names, "new_names")};
  return InfoOf(
      Wait([&, name = NameOf(name), progress = ProgressTo(on_progress)] {
        return client.Restore(name, options, progress);
      }));
}

}  // namespace

void BindAdmin(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("list_tables", List<&Admin::ListTables>);
  module.def("list_groups", List<&Admin::ListGroups>);
  module.def("list_checkpoints", List<&Admin::ListCheckpoints>);
  module.def(
      "describe_table",
      [](const Client& client, nb::handle name) {
        return InfoOf(OnNamed<&Admin::DescribeTable>(client, name));
      },
      any, any);
  module.def("drain", Drain, any, any, any);
  module.def("abandon", Abandon, any, any);
  module.def("alter_table", Alter, any, any, any, any, any);
  module.def("copy_table", CopyTable, any, any, any, any);
  module.def("rename_table", RenameTable, any, any, any);
  module.def("shrink_table", Shrink, any, any, any, any, any);
  module.def(
      "drop_table",
      [](const Client& client, nb::handle name) {
        OnNamed<&Admin::DropTable>(client, name);
      },
      any, any);
  module.def(
      "delete_checkpoint",
      [](const Client& client, nb::handle name) {
        OnNamed<&Admin::DeleteCheckpoint>(client, name);
      },
      any, any);
  module.def(
      "describe_servers",
      [](nb::handle servers, nb::handle options) {
        return InfosOf(Wait([servers = As<std::string>(servers, "servers"),
                             options = ReadClientOptions(options)] {
          return DescribeServers(servers, options);
        }));
      },
      any, any);

  nb::class_<PendingSave>(module, "PendingSave")
      .def(
          "wait",
          [](const PendingSave& save, nb::handle on_progress) {
            return InfoOf(Wait([&, progress = ProgressTo(on_progress)] {
              return save.Wait(progress);
            }));
          },
          any);
  module.def("begin_save", BeginSave, any, any, any, any, any, any, any, any,
             any);
  module.def(
      "read_attachment",
      [](const Client& client, nb::handle name) {
        const std::string bytes = OnNamed<&Admin::ReadAttachment>(client, name);
        return nb::bytes(bytes.data(), bytes.size());
      },
      any, any);
  module.def("restore", Restore, any, any, any, any, any, any, any);
}

}  // namespace sherwood::python
