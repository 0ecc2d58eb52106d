#include "server/service/rows_service.h"

#include "core/status.h"
#include "server/service/read_methods.h"
#include "server/service/rows_request.h"
#include "server/service/write_methods.h"

namespace sherwood {
namespace {

class ShardReader final : public RowReader {
 public:
  explicit ShardReader(Engine& engine)
      : engine_(engine), shard_(engine.shard()) {}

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

  std::vector<SlotFailure> Pull(const RoutedKeys& routed, bool training,
                                Engine::PullOutput output) override {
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
  std::vector<SlotMark> seen_;
  std::vector<Catalog::Table> tables_;
};

}  // namespace

Service RowsService(Engine& engine, Durability& durability, Groups& groups,
                    RpcMetrics& metrics) {
  Service service = WriteMethods(engine, durability, groups, metrics);
  service.merge(ReadMethods(
      [&engine] { return std::make_unique<ShardReader>(engine); }, metrics));
  return service;
}

}  // namespace sherwood
