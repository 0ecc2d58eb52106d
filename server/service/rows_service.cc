#include "server/service/rows_service.h"

#include "base/status.h"
#include "server/service/disk_threads.h"
#include "server/service/read_methods.h"
#include "server/service/rows_request.h"
#include "server/service/write_methods.h"

namespace sherwood {
namespace {

// A call holds about this much of rows that it has read from the disk.
constexpr size_t kBytesPerDiskThread = 3 << 20;

class ShardReader final : public RowReader {
 public:
  ShardReader(Engine& engine, bool may_wait)
      : engine_(engine), shard_(engine.shard()), may_wait_(may_wait) {}

  uint32_t slots() const override { return shard_.slot_count(); }
  uint32_t DimOf(uint64_t table_id) const override {
    const auto table = shard_.catalog().Find(table_id);
    return table.ok() ? (*table)->rows->dim() : 0;
  }

  absl::Status Begin(uint64_t map_epoch, const v1::Marks& seen) override {
    ASSIGN_OR_RETURN(seen_, CheckRouting(shard_, map_epoch, seen));
    return absl::OkStatus();
  }

  absl::StatusOr<const TableConfig*> Open(uint64_t table_id) override {
    ASSIGN_OR_RETURN(tables_.emplace_back(),
                     shard_.catalog().FindAvailable(table_id));
    return &tables_.back()->record.config;
  }

  absl::StatusOr<std::vector<SlotFailure>> Pull(
      const RoutedKeys& routed, bool training,
      Engine::PullOutput output) override {
    if (!may_wait_ && engine_.MayWaitForDisk(Engine::kPull, tables_, routed))
      return ColdReads::Pending();
    return engine_.Pull(tables_, routed, training, seen_, output);
  }

  absl::StatusOr<uint64_t> CheckScan(const v1::ScanRequest& request) override {
    if (request.has_cursor() &&
        request.cursor().process() != shard_.process_id())
      return absl::AbortedError(
          "the server has restarted since the scan began");
    return shard_.process_id();
  }

  absl::StatusOr<std::optional<ScanCursor>> Scan(const v1::ScanRequest& request,
                                                 const PageWanted& wanted,
                                                 RowPage& page,
                                                 uint64_t& compared) override {
    const auto& [cursor, end_slot, limit, fraction] = wanted;
    StoredTable& table = *tables_[0]->rows;
    if (!may_wait_ && table.cold().counters().rows > 0)
      return ColdReads::Pending();
    ASSIGN_OR_RETURN(const std::optional<ScanCursor> next,
                     request.only_hottest()
                         ? ScanHottest(shard_, table, cursor, end_slot, limit,
                                       seen_, page, compared)
                         : ScanRows(shard_, table, cursor, end_slot, limit,
                                    seen_, page, fraction));
    // A slot that has just moved was passed over.
    RETURN_IF_ERROR(shard_.AssignmentAt(request.slot_map_epoch()).status());
    return next;
  }

 private:
  Engine& engine_;
  Shard& shard_;
  const bool may_wait_;
  std::vector<SlotMark> seen_;
  std::vector<Catalog::Table> tables_;
};

}  // namespace

// While tables spill, a call is first tried where it arrives. One that would
// wait for the disk stops before it has done anything, and starts again on a
// thread that may.
Service RowsService(Engine& engine, Durability& durability, Groups& groups,
                    const MemoryPlan& memory, RpcMetrics& metrics) {
  const auto methods = [&](bool may_wait) {
    Service service =
        WriteMethods(engine, durability, groups, metrics, may_wait);
    service.merge(ReadMethods(
        [&engine, may_wait] {
          return std::make_unique<ShardReader>(engine, may_wait);
        },
        metrics));
    return service;
  };
  const auto threads = std::make_shared<DiskThreads>(
      std::clamp<size_t>(memory.request_bytes / kBytesPerDiskThread, 2, 64),
      memory.request_bytes / 4);
  Service service = methods(/*may_wait=*/true);
  for (const auto& [path, method] : methods(/*may_wait=*/false)) {
    Handler& handler = service[path].handler;
    handler = [&engine, threads, hasty = method.handler, patient = handler](
                  const Rope& request, const Respond& respond) {
      if (!engine.spiller().is_needed()) return patient(request, respond);
      // A call is found to be pending at once, or never, so no later reply
      // touches this.
      bool is_pending = false;
      hasty(request, [respond, &is_pending](const absl::StatusOr<Rope>& reply) {
        ColdReads::IsPending(reply.status()) ? void(is_pending = true)
                                             : respond(reply);
      });
      if (is_pending) threads->Run(patient, request, respond);
    };
  }
  return service;
}

}  // namespace sherwood
