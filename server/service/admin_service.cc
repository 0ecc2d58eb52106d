#include "server/service/admin_service.h"

#include <spdlog/spdlog.h>

#include "base/saturating.h"
#include "base/status.h"
#include "core/settings.h"
#include "os/resident_bytes.h"
#include "proto/methods.h"
#include "proto/table_codec.h"
#include "server/eviction/sweep.h"
#include "server/service/cluster_methods.h"
#include "server/service/copy_methods.h"
#include "server/service/group_methods.h"
#include "server/service/shard_checks.h"
#include "server/service/spill_report.h"
#include "server/service/unary.h"
#include "server/slots/shared_tables.h"
#include "server/spill/spill_counts.h"

namespace sherwood {
namespace {

const SteadyClock::time_point kStarted = SteadyClock::now();

// Runs a change to a table's record, and logs it if it made a new version.
template <typename Change>
absl::StatusOr<v1::TableRecord> Logged(
    const absl::StatusOr<Catalog::Table>& before, Change change) {
  ASSIGN_OR_RETURN(const TableRecord record, change());
  if (record.is_draft || (before.ok() && (*before)->record.is_draft))
    return ToProto(record);
  if (before.ok() && (*before)->record.config.name != record.config.name) {
    spdlog::info("renamed table '{}' to '{}'", (*before)->record.config.name,
                 record.config.name);
  } else if (!before.ok() || (*before)->record.version != record.version) {
    spdlog::info("{} table '{}': dim {}, {}, {}, retention: {}{}",
                 before.ok() ? "altered" : "created", record.config.name,
                 record.config.dim, ToString(record.config.dtype),
                 ToString(record.config.optimizer),
                 ToString(record.config.retention),
                 record.config.spill ? ", spills" : "");
  }
  return ToProto(record);
}

v1::Table Describe(const Shard& shard, const Catalog::Entry& table) {
  const TableUsage usage = shard.Usage(table);
  v1::Table message;
  *message.mutable_record() = ToProto(table.record);
  message.set_rows(usage.rows);
  message.set_bytes(usage.bytes);
  message.set_waiting_keys(usage.waiting_keys);
  message.set_waiting_bytes(usage.waiting_bytes);
  message.set_cold_rows(usage.cold_rows);
  message.set_disk_bytes(table.rows->cold().file_bytes());
  const SpillCounts counts(*table.rows);
  message.set_hot_hits(counts.hot_hits);
  message.set_cold_hits(counts.cold_hits);
  for (const auto& evicted : table.rows->counters().evicted[kRows])
    message.set_evicted_rows(message.evicted_rows() + evicted);
  if (const uint64_t restored_us = table.record.origin.time_us;
      restored_us != 0)
    message.set_restored_ago_us(SaturatingSub(shard.now_us(), restored_us));
  return message;
}

v1::Server GetServer(Engine& engine, const MemoryPlan& memory,
                     RpcMetrics& metrics, const Node* node) {
  Shard& shard = engine.shard();
  const auto assignment = shard.assignment();
  v1::Server server = DescribeProcess(assignment->index, assignment->map,
                                      shard.memory(), memory, metrics);
  if (node != nullptr) *server.mutable_cluster() = Describe(*node);
  server.set_time_us(shard.now_us());
  server.set_memory_full(engine.IsMemoryFull());
  server.set_can_spill(shard.cold_store().is_open());
  if (const std::optional<v1::Spill> spill = DescribeSpill(engine))
    *server.mutable_spill() = *spill;
  return server;
}

absl::StatusOr<v1::TableRecord> CreateTable(Shard& shard,
                                            const v1::TableConfig& request) {
  RETURN_IF_ERROR(CheckDecides(shard));
  ASSIGN_OR_RETURN(const TableConfig config, FromProto(request));
  const absl::StatusOr<Catalog::Table> before =
      shard.catalog().Find(config.name);
  if (config.spill && !before.ok())
    RETURN_IF_ERROR(CheckCanSpill(shard, config.name));
  return Logged(before, [&] {
    return Decided(shard, [&](Catalog& catalog) {
      return catalog.Create(config, shard.stored().map.shards <= 1,
                            request.new_id());
    });
  });
}

absl::StatusOr<v1::TableRecord> AlterTable(
    Shard& shard, const v1::AlterTableRequest& request) {
  RETURN_IF_ERROR(CheckDecides(shard));
  Alteration alteration;
  if (request.optimizer().kind_case() != v1::Optimizer::KIND_NOT_SET) {
    ASSIGN_OR_RETURN(alteration.optimizer, FromProto(request.optimizer()));
  } else if (request.has_optimizer() ||
             (!request.has_retention() && request.name().empty() &&
              !request.has_spill())) {
    return Invalid("the request names no optimizer");
  }
  if (request.has_retention()) {
    ASSIGN_OR_RETURN(alteration.retention, FromProto(request.retention()));
  }
  if (!request.name().empty()) {
    RETURN_IF_ERROR(CheckName(request.name()));
    alteration.name = request.name();
  }
  if (request.has_spill()) alteration.spill = request.spill();
  const absl::StatusOr<Catalog::Table> before =
      shard.catalog().Find(request.id());
  if (request.spill() && before.ok())
    RETURN_IF_ERROR(CheckCanSpill(shard, (*before)->record.config.name));
  return Logged(before, [&] {
    return Decided(shard, [&](Catalog& catalog) {
      return catalog.Alter(request.id(), alteration);
    });
  });
}

absl::StatusOr<v1::TableRecord> InstallTable(
    Shard& shard, const v1::InstallTableRequest& request) {
  ASSIGN_OR_RETURN(const TableRecord record, FromProto(request.record()));
  if (shard.is_elastic()) {
    ASSIGN_OR_RETURN(const Catalog::Table own, shard.catalog().Find(record.id));
    if (own->record.version >= record.version) return ToProto(own->record);
    return absl::UnavailableError("the server has yet to hear of the change");
  }
  return Logged(shard.catalog().Find(record.id), [&] {
    return shard.catalog().Install(record, request.accept_data_loss());
  });
}

absl::StatusOr<v1::DropTableReply> DropTable(
    Shard& shard, const v1::DropTableRequest& request) {
  ASSIGN_OR_RETURN(const Catalog::Table table,
                   Decided(shard, [&](Catalog& catalog) {
                     return catalog.Drop(request.id());
                   }));
  if (table != nullptr)
    spdlog::info("dropped table '{}'", table->record.config.name);
  return v1::DropTableReply();
}

absl::StatusOr<Catalog::Table> TableAskedFor(
    const Catalog& catalog, const v1::DescribeTableRequest& request) {
  switch (request.table_case()) {
    case v1::DescribeTableRequest::kId:
      return catalog.FindAvailable(request.id());
    case v1::DescribeTableRequest::kIdentity:
      return catalog.FindByIdentity(request.identity());
    default:
      return catalog.Find(request.name());
  }
}

absl::StatusOr<v1::Table> DescribeTable(
    Shard& shard, const v1::DescribeTableRequest& request) {
  RETURN_IF_ERROR(shard.AssignmentAt(request.slot_map_epoch()).status());
  const bool by_id = request.table_case() == v1::DescribeTableRequest::kId;
  ASSIGN_OR_RETURN(const Catalog::Table table,
                   TableAskedFor(shard.catalog(), request));
  RETURN_IF_ERROR(CheckHasSeen(shard, request.seen()));
  v1::Table share = Describe(shard, *table);
  ASSIGN_OR_RETURN(const auto assignment,
                   shard.AssignmentAt(request.slot_map_epoch()));
  if (by_id) RETURN_IF_ERROR(shard.CheckNoneLost(*assignment));
  return share;
}

absl::StatusOr<v1::ListTablesReply> ListTables(
    Shard& shard, const v1::ListTablesRequest& request) {
  RETURN_IF_ERROR(shard.AssignmentAt(request.slot_map_epoch()).status());
  v1::ListTablesReply reply;
  reply.set_incomplete(!shard.assignment()->lost_slots.empty());
  for (const Catalog::Table& table : shard.catalog().List()) {
    if (!table->record.is_draft || request.with_drafts())
      *reply.add_tables() = Describe(shard, *table);
  }
  RETURN_IF_ERROR(shard.AssignmentAt(request.slot_map_epoch()).status());
  return reply;
}

template <bool kPreviews>
absl::StatusOr<v1::ShrinkTableReply> ShrinkTable(
    Shard& shard, const v1::ShrinkTableRequest& request, Compactor& compactor,
    Durability& durability) {
  // The service's one thread has other calls to answer.
  constexpr auto kTurn = std::chrono::milliseconds(50);
  RETURN_IF_ERROR(CheckShrink(request.max_age_seconds(), request.min_count()));
  ASSIGN_OR_RETURN(const auto assignment,
                   shard.AssignmentAt(request.slot_map_epoch()));
  RETURN_IF_ERROR(shard.CheckServes(*assignment));
  if (!kPreviews)
    RETURN_IF_ERROR(durability.CheckRoom(0, /*removes_rows=*/true));
  ASSIGN_OR_RETURN(const Catalog::Table table,
                   shard.catalog().FindLoaded(request.id()));
  Sweep sweep = {{request.max_age_seconds(), request.min_count(), kPreviews},
                 Cause::kShrink,
                 /*compact=*/!kPreviews};
  if (request.cursor().process() == shard.process_id()) {
    sweep.share = request.cursor().share();
    sweep.hash = request.cursor().hash();
  }
  v1::ShrinkTableReply reply;
  ASSIGN_OR_RETURN(const bool ended,
                   sweep.Run(shard, *table, SteadyClock::now() + kTurn));
  if (!ended) {
    reply.mutable_next()->set_process(shard.process_id());
    reply.mutable_next()->set_share(sweep.share);
    reply.mutable_next()->set_hash(sweep.hash);
  } else if (!kPreviews) {
    compactor.CloseHoles();  // The sweeper closes any that are left.
    spdlog::info("shrank table '{}' to {} rows", table->record.config.name,
                 table->rows->size(kRows).load());
  }
  if (!kPreviews)
    RETURN_IF_ERROR(AfterCommit(durability.AwaitCopies(assignment->map.epoch)));
  reply.set_removed_rows(sweep.removed[kRows]);
  reply.set_removed_waiting_keys(sweep.removed[kWaiting]);
  return reply;
}

}  // namespace

v1::Server DescribeProcess(uint32_t shard, const SlotMap& map, RowMemory& rows,
                           const MemoryPlan& memory, RpcMetrics& metrics) {
  v1::Server server;
  server.set_version(SHERWOOD_VERSION);
  server.set_shard(shard);
  server.mutable_slot_map()->mutable_addresses()->Add(map.addresses.begin(),
                                                      map.addresses.end());
  server.mutable_slot_map()->set_epoch(map.epoch);
  server.mutable_slot_map()->set_shards(map.shards);
  server.mutable_slot_map()->mutable_owners()->Add(map.owners.begin(),
                                                   map.owners.end());
  server.set_uptime_s((SteadyClock::now() - kStarted) /
                      std::chrono::seconds(1));
  server.set_pulled_keys(metrics.Of(method::kPull).keys() +
                         metrics.Of(method::kPullPooled).keys());
  server.set_written_keys(
      metrics.Of(method::kPush).keys() + metrics.Of(method::kPushStep).keys() +
      metrics.Of(method::kAssign).keys() + metrics.Of(method::kErase).keys());
  server.set_errors(metrics.errors());
  server.set_row_memory_bytes(rows.used_bytes());
  server.set_memory_limit_bytes(memory.limit_bytes);
  server.set_memory_full(rows.is_short());
  server.set_resident_bytes(ResidentBytes());
  return server;
}

Service AdminService(Engine& engine, Durability& durability, Groups& groups,
                     const MemoryPlan& memory, RpcMetrics& metrics,
                     Node* node) {
  Shard& shard = engine.shard();
  Service service = {
      {method::kGetServer,
       {Role::kReader,
        [&, node](const Rope& bytes, const Respond& respond) {
          if (v1::GetServerRequest request;
              node != nullptr && Decode(bytes, kMaxHeadBytes, request).ok() &&
              !request.is_idle())
            node->NoteClient();
          respond(Encode(GetServer(engine, memory, metrics, node)));
        }}},
      {method::kCreateTable, {Role::kWriter, HandlerFor(shard, CreateTable)}},
      {method::kAlterTable, {Role::kWriter, HandlerFor(shard, AlterTable)}},
      {method::kInstallTable, {Role::kWriter, HandlerFor(shard, InstallTable)}},
      {method::kDropTable, {Role::kWriter, HandlerFor(shard, DropTable)}},
      {method::kDescribeTable,
       {Role::kReader, HandlerFor(shard, DescribeTable)}},
      {method::kListTables, {Role::kReader, HandlerFor(shard, ListTables)}},
      {method::kShrinkTable,
       {Role::kWriter,
        HandlerFor(shard, ShrinkTable<false>, engine.compactor(), durability)}},
      {method::kPreviewShrink,
       {Role::kReader,
        HandlerFor(shard, ShrinkTable<true>, engine.compactor(), durability)}}};
  service.merge(GroupMethods(shard, durability, groups));
  service.merge(CopyMethods(engine, durability));
  service.merge(ClusterMethods(node));
  return service;
}

}  // namespace sherwood
