#include "server/catalog/catalog.h"

#include "core/limits.h"
#include "core/random_id.h"
#include "core/settings.h"
#include "core/status.h"

namespace sherwood {
namespace {

constexpr size_t kMostDropsRemembered = 65536;

}  // namespace

absl::StatusOr<TableRecord> Catalog::Create(const TableConfig& config,
                                            bool ready) {
  const WriterLock lock(mutex_);
  const auto found = by_name_.find(config.name);
  if (found == by_name_.end())
    return Add(
        {.id = RandomId(), .version = 1, .ready = ready, .config = config});
  const TableRecord& existing = found->second->record;
  if (existing.config == config) return existing;
  return absl::AlreadyExistsError(absl::StrCat(
      "table '", config.name,
      "' exists with other settings: ", Differences(existing.config, config)));
}

absl::StatusOr<TableRecord> Catalog::Alter(uint64_t id,
                                           const Optimizer& optimizer) {
  const WriterLock lock(mutex_);
  ASSIGN_OR_RETURN(const Table table, FindLocked(id));
  TableRecord record = table->record;
  if (record.config.optimizer.index() != optimizer.index()) {
    return Invalid("table '", record.config.name, "' uses ",
                   KindName(record.config.optimizer),
                   ", which cannot change to ", KindName(optimizer));
  }
  record.config.optimizer = optimizer;
  ++record.version;
  return Put(record, table->rows);
}

absl::StatusOr<TableRecord> Catalog::Install(TableRecord record,
                                             bool accept_data_loss) {
  const WriterLock lock(mutex_);
  const absl::StatusOr<Table> table = FindLocked(record.id);
  if (absl::IsDataLoss(table.status()) && (!record.ready || accept_data_loss))
    return Add(record);
  RETURN_IF_ERROR(
      Within(absl::StrCat("table '", record.config.name, "'"), table.status()));
  const TableRecord& own = (*table)->record;
  if (!SameButForAlterations(own.config, record.config)) {
    return Invalid("the record does not fit table '", own.config.name,
                   "': ", Differences(own.config, record.config));
  }
  const bool ready = own.ready || record.ready;
  if (own.version >= record.version) record = own;
  record.ready = ready;
  return Put(record, (*table)->rows);
}

Catalog::Table Catalog::Drop(uint64_t id) {
  const WriterLock lock(mutex_);
  if (dropped_.insert(id).second) drop_order_.push_back(id);
  if (drop_order_.size() > kMostDropsRemembered) {
    dropped_.erase(drop_order_.front());
    drop_order_.pop_front();
  }
  const auto node = by_id_.extract(id);
  if (node.empty()) return nullptr;
  by_name_.erase(node.mapped()->record.config.name);
  return node.mapped();
}

absl::StatusOr<Catalog::Table> Catalog::Find(uint64_t id) const {
  const ReaderLock lock(mutex_);
  return FindLocked(id);
}

absl::StatusOr<Catalog::Table> Catalog::Find(const std::string& name) const {
  RETURN_IF_ERROR(CheckName(name));
  const ReaderLock lock(mutex_);
  const auto found = by_name_.find(name);
  if (found == by_name_.end())
    return absl::NotFoundError(absl::StrCat("there is no table '", name, "'"));
  return found->second;
}

std::vector<Catalog::Table> Catalog::List() const {
  const ReaderLock lock(mutex_);
  std::vector<Table> tables;
  tables.reserve(by_name_.size());
  for (const auto& [name, table] : by_name_) tables.push_back(table);
  return tables;
}

absl::StatusOr<Catalog::Table> Catalog::FindLocked(uint64_t id) const {
  if (const auto found = by_id_.find(id); found != by_id_.end())
    return found->second;
  if (dropped_.contains(id))
    return absl::NotFoundError("the table has been dropped");
  return absl::DataLossError(
      "the server does not have the table, so it has restarted and lost its "
      "rows");
}

absl::StatusOr<TableRecord> Catalog::Add(const TableRecord& record) {
  if (by_name_.contains(record.config.name)) {
    return absl::FailedPreconditionError(
        absl::StrCat("the server has another table named '", record.config.name,
                     "': is it from another cluster?"));
  }
  if (by_id_.size() == kMaxTables) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a cluster has at most ", kMaxTables, " tables"));
  }
  return Put(record,
             std::make_shared<StoredTable>(record.config, slots_, memory_));
}

TableRecord Catalog::Put(const TableRecord& record,
                         std::shared_ptr<StoredTable> rows) {
  const Table table =
      std::make_shared<const Entry>(Entry{record, std::move(rows)});
  by_id_[record.id] = table;
  by_name_[record.config.name] = table;
  return record;
}

}  // namespace sherwood
