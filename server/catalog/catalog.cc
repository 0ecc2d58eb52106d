#include "server/catalog/catalog.h"

#include <algorithm>

#include "base/random_id.h"
#include "base/status.h"
#include "core/settings.h"

namespace sherwood {
namespace {

absl::Status Unfinished(const Catalog::Entry& table) {
  const std::string& name = table.record.config.name;
  if (table.record.is_draft)
    return absl::UnavailableError(
        absl::StrCat("table '", name, "' is being copied to"));
  const absl::Status failure = table.failure();
  if (failure.ok())
    return absl::UnavailableError(
        absl::StrCat("table '", name, "' is being restored"));
  return absl::FailedPreconditionError(absl::StrCat(
      "the restore of '", name,
      "' failed, so restore it again or drop it: ", failure.message()));
}

absl::Status NameTaken(const TableRecord& table) {
  return absl::AlreadyExistsError(absl::StrCat(
      "table '", table.config.name, "' exists",
      table.is_draft ? " as a copy that is under way: drop it to cancel that"
                     : ""));
}

// A live restore cannot build on rows that came from another of the
// checkpoint's tables.
Catalog::Entry Updated(Catalog::Entry table, const TableRecord& record) {
  if (table.record.origin.table != record.origin.table) table.loading.holds = 0;
  table.record = record;
  return table;
}

}  // namespace

void Catalog::Recover(const TableList& stored, Persist persist) {
  TableList list = stored;
  for (const auto& [name, table] : stored.by_name())
    list.Put({table->record, NewEntry(table->record).rows, table->loading})
        .IgnoreError();
  const MutexLock changing(change_mutex_);
  persist_ = std::move(persist);
  const WriterLock lock(mutex_);
  list_ = std::move(list);
}

absl::Status Catalog::Follow(const TableList& decided) {
  const MutexLock changing(change_mutex_);
  follows_ = true;
  const TableList own = Copy();
  if (own == decided) return absl::OkStatus();
  // Renames come first, so that a new table does not take the accounts of a
  // name that another has left.
  for (const auto& [name, table] : own.by_name()) {
    const Table now = decided.Find(table->record.id).value_or(table);
    if (now->record.config.name != name)
      table->rows->Rename(memory_, now->record.config.name);
  }
  TableList list = decided;
  for (const auto& [name, table] : decided.by_name()) {
    const Table old = own.Find(table->record.id).value_or(nullptr);
    if (old != nullptr &&
        !SameButForAlterations(old->record.config, table->record.config))
      return absl::DataLossError(absl::StrCat("the cluster's table '", name,
                                              "' does not fit this server's"));
    const Entry entry = old != nullptr ? *old : NewEntry(table->record);
    TableList::Loading loading = table->loading;
    loading.failed_restore = entry.loading.failed_restore;
    loading.failure = entry.loading.failure;
    RETURN_IF_ERROR(list.Put({table->record, entry.rows, loading}));
  }
  return Commit(std::move(list));
}

absl::StatusOr<TableRecord> Catalog::Create(const TableConfig& config,
                                            bool ready, uint64_t new_id) {
  const MutexLock changing(change_mutex_);
  const absl::StatusOr<Table> found = Find(config.name);
  if (!found.ok()) {
    const uint64_t id = new_id != 0 ? new_id : RandomId();
    return Add({.id = id, .version = 1, .ready = ready, .config = config});
  }
  const TableRecord& existing = (*found)->record;
  if (existing.is_draft || (new_id != 0 && new_id != existing.id))
    return NameTaken(existing);
  const TableConfig wanted = AsAltered(config, existing);
  if (wanted == existing.config) return existing;
  return ExistsWithOtherSettings(existing.config, wanted);
}

absl::StatusOr<TableRecord> Catalog::CreateDraft(uint64_t source,
                                                 const TableConfig& config,
                                                 bool ready, uint64_t new_id) {
  const MutexLock changing(change_mutex_);
  if (const absl::StatusOr<Table> found = Find(config.name); found.ok()) {
    if ((*found)->record.id == new_id) return (*found)->record;
    return NameTaken((*found)->record);
  }
  ASSIGN_OR_RETURN(const Table original, FindLoaded(source));
  const TableRecord& from = original->record;
  SettingSet altered =
      (from.altered | Alterations(from.config, config)) & kSpillSetting;
  if (from.config.optimizer.index() == config.optimizer.index())
    altered |= from.altered & kEverySetting;
  if (from.config.seed == config.seed) altered |= kInheritedSeed;
  return Add({.id = new_id,
              .version = 1,
              .ready = ready,
              .config = config,
              .altered = altered,
              .is_draft = true});
}

absl::StatusOr<TableRecord> Catalog::Publish(uint64_t id) {
  const MutexLock changing(change_mutex_);
  ASSIGN_OR_RETURN(const Table table, Find(id));
  Entry entry = *table;
  if (!std::exchange(entry.record.is_draft, false)) return entry.record;
  ++entry.record.version;
  entry.loading.available = true;
  return Put(entry);
}

absl::StatusOr<TableRecord> Catalog::Alter(uint64_t id,
                                           const Alteration& alteration) {
  const MutexLock changing(change_mutex_);
  ASSIGN_OR_RETURN(const Table table, Find(id));
  if (table->record.is_draft) return Unfinished(*table);
  TableRecord record = table->record;
  TableConfig& config = record.config;
  const Optimizer optimizer = alteration.optimizer.value_or(config.optimizer);
  if (config.optimizer.index() != optimizer.index()) {
    return Invalid("table '", config.name, "' uses ",
                   KindName(config.optimizer), ", which cannot change to ",
                   KindName(optimizer));
  }
  config.optimizer = optimizer;
  config.retention = alteration.retention.value_or(config.retention);
  config.name = alteration.name.value_or(config.name);
  config.spill = alteration.spill.value_or(config.spill);
  record.altered |= Alterations(table->record.config, config);
  if (alteration.name) record.altered |= kInheritedSeed;
  ++record.version;
  return Update(*table, record);
}

absl::StatusOr<std::vector<TableRecord>> Catalog::Restore(
    std::span<const Saved> tables, const Origin& origin, bool live) {
  const MutexLock changing(change_mutex_);
  TableList list = Copy();
  std::vector<TableRecord> records;
  for (const auto& [config, altered, keeps_rows_whole, saved_name] : tables) {
    const Table old = list.Find(config.name);
    if (old == nullptr)
      RETURN_IF_ERROR(CheckRoomFor(list.by_name().size() + 1));
    const bool update = live && old != nullptr && old->available() &&
                        SameButForAlterations(old->record.config, config);
    TableRecord record =
        update ? old->record
               : TableRecord{.id = RandomId(),
                             .keeps_rows_whole = keeps_rows_whole};
    // The record is not ready, so that a shard which has lost the table loads
    // all of it.
    record = {.id = record.id,
              .version = record.version + 1,
              .ready = false,
              .config = config,
              .origin = origin,
              .altered = altered,
              .keeps_rows_whole = record.keeps_rows_whole};
    record.origin.table = saved_name;
    if (saved_name != config.name) record.altered |= kInheritedSeed;
    if (old != nullptr) {
      record.first_id = old->record.identity();
      record.altered |=
          old->record.altered | Alterations(old->record.config, config);
      // Other shards order restores by this, whatever the clock has done.
      record.origin.time_us =
          std::max(origin.time_us, old->record.origin.time_us + 1);
    }
    RETURN_IF_ERROR(
        list.Put(update ? Updated(*old, record) : NewEntry(record)));
    records.push_back(record);
  }
  RETURN_IF_ERROR(Commit(std::move(list)));
  return records;
}

absl::StatusOr<TableRecord> Catalog::Install(TableRecord record,
                                             bool accept_data_loss) {
  const MutexLock changing(change_mutex_);
  const std::string& name = record.config.name;
  const absl::StatusOr<Table> table = Find(record.id);
  if (absl::IsDataLoss(table.status()) && (!record.ready || accept_data_loss)) {
    const absl::StatusOr<Table> other = Find(name);
    if (other.ok() && (record.ready || record.origin.time_us <=
                                           (*other)->record.origin.time_us)) {
      return absl::FailedPreconditionError(
          absl::StrCat("the server has another table named '", name,
                       "': is it from another cluster?"));
    }
    return Put(NewEntry(record));
  }
  RETURN_IF_ERROR(Within(absl::StrCat("table '", name, "'"), table.status()));
  const TableRecord& own = (*table)->record;
  if (!SameButForAlterations(own.config, record.config)) {
    return Invalid("the record does not fit table '", own.config.name,
                   "': ", Differences(own.config, record.config));
  }
  const bool ready = own.ready || record.ready;
  if (own.version >= record.version && own.ready == ready) return own;
  if (own.version >= record.version) record = own;
  record.ready = ready;
  record.keeps_rows_whole = own.keeps_rows_whole;
  return Update(**table, record);
}

absl::StatusOr<Catalog::Table> Catalog::Drop(uint64_t id) {
  const MutexLock changing(change_mutex_);
  return Remove(id);
}

absl::StatusOr<Catalog::Table> Catalog::DropDraft(uint64_t id,
                                                  bool even_if_filled) {
  const MutexLock changing(change_mutex_);
  const Table table = Find(id).value_or(nullptr);
  if (table == nullptr || !table->record.is_draft ||
      (table->loading.available && !even_if_filled))
    return nullptr;
  return Remove(id);
}

absl::Status Catalog::SetLoading(uint64_t id,
                                 const TableList::Loading& loading) {
  const MutexLock changing(change_mutex_);
  ASSIGN_OR_RETURN(const Table table, Find(id));
  Entry entry = {table->record, table->rows, loading};
  if (follows_) {  // The cluster decides all but the failure.
    entry.loading = table->loading;
    entry.loading.failed_restore = loading.failed_restore;
    entry.loading.failure = loading.failure;
  }
  if (loading.failure.ok()) return Put(entry).status();
  // A failure is not stored, and must show even if the disk is the cause.
  const WriterLock lock(mutex_);
  return list_.Put(entry);
}

absl::Status Catalog::ResolveDoubt() {
  if (!in_doubt_) return absl::OkStatus();
  const MutexLock changing(change_mutex_);
  return Store(Copy());
}

absl::StatusOr<Catalog::Table> Catalog::Find(uint64_t id) const {
  const ReaderLock lock(mutex_);
  absl::StatusOr<Table> table = list_.Find(id);
  if (follows_ && absl::IsDataLoss(table.status()))
    return absl::UnavailableError("the server has yet to hear of the table");
  return table;
}

absl::StatusOr<Catalog::Table> Catalog::FindAvailable(uint64_t id) const {
  absl::StatusOr<Table> table = Find(id);
  if (!table.ok() || (*table)->available()) return table;
  return Unfinished(**table);
}

absl::StatusOr<Catalog::Table> Catalog::FindLoaded(uint64_t id) const {
  absl::StatusOr<Table> table = Find(id);
  if (!table.ok() || (*table)->loaded()) return table;
  return Unfinished(**table);
}

absl::StatusOr<Catalog::Table> Catalog::Find(const std::string& name) const {
  RETURN_IF_ERROR(CheckName(name));
  const ReaderLock lock(mutex_);
  if (Table table = list_.Find(name)) return table;
  return absl::NotFoundError(absl::StrCat("there is no table '", name, "'"));
}

absl::StatusOr<Catalog::Table> Catalog::FindByIdentity(
    uint64_t identity) const {
  const ReaderLock lock(mutex_);
  for (const auto& [name, table] : list_.by_name()) {
    if (table->record.identity() == identity) return table;
  }
  return absl::NotFoundError("the server has no such table");
}

std::vector<Catalog::Table> Catalog::List() const {
  const ReaderLock lock(mutex_);
  std::vector<Table> tables;
  tables.reserve(list_.by_name().size());
  for (const auto& [name, table] : list_.by_name()) tables.push_back(table);
  return tables;
}

void Catalog::Frozen(
    const std::function<void(const std::vector<Table>&)>& body) {
  const MutexLock changing(change_mutex_);
  body(List());
}

bool Catalog::AwaitLoad(const std::stop_token& stop) {
  MutexLock changing(change_mutex_);
  changed_.wait(changing, stop, [&] {
    return std::ranges::any_of(List(), &Entry::needs_load);
  });
  return !stop.stop_requested();
}

// A table takes memory for each slot, rows or no rows.
absl::Status Catalog::CheckRoomFor(size_t tables) const {
  const size_t each = slots_ * StoredTable::BytesPerSlot();
  if (tables * each <=
      std::max<size_t>(2 * memory_.limits().reserve_bytes(), 8 << 20))
    return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "there is no memory for more than ", tables - 1, " tables, at ",
      each >> 10, " KiB each: raise --memory-limit, or use fewer --slots"));
}

TableList Catalog::Copy() const {
  const ReaderLock lock(mutex_);
  return list_;
}

absl::Status Catalog::Store(const TableList& list) {
  absl::Status stored = persist_ ? persist_(list) : absl::OkStatus();
  if (stored.ok() || absl::IsUnknown(stored)) in_doubt_ = !stored.ok();
  return stored;
}

// The old list goes once the lock is free, since it may take rows with it.
absl::Status Catalog::Commit(TableList list) {
  if (const absl::Status stored = Store(list); !stored.ok()) {
    if (in_doubt_) Store(Copy()).IgnoreError();
    return stored;
  }
  const WriterLock lock(mutex_);
  for (const auto& [name, table] : list.by_name()) {
    const Table old = list_.Find(name);
    if (table->rows != nullptr && old != nullptr && old->rows == table->rows &&
        old->record.origin.restore_id == table->record.origin.restore_id &&
        old->record.config.retention != table->record.config.retention)
      table->rows->may_be_over().Set();
  }
  std::swap(list, list_);
  changed_.notify_all();
  return absl::OkStatus();
}

absl::StatusOr<TableRecord> Catalog::Put(const Entry& entry) {
  TableList list = Copy();
  RETURN_IF_ERROR(list.Put(entry));
  RETURN_IF_ERROR(Commit(std::move(list)));
  return entry.record;
}

absl::StatusOr<TableRecord> Catalog::Add(const TableRecord& record) {
  if (!absl::IsDataLoss(Find(record.id).status()))
    return absl::AbortedError("a table has had that id");
  RETURN_IF_ERROR(CheckRoomFor(List().size() + 1));
  return Put(NewEntry(record));
}

// A rename fails if another table has the name.
absl::StatusOr<TableRecord> Catalog::Update(const Entry& old,
                                            const TableRecord& record) {
  const std::string& name = record.config.name;
  const bool renames = name != old.record.config.name;
  if (const absl::StatusOr<Table> other = Find(name); renames && other.ok())
    return NameTaken((*other)->record);
  RETURN_IF_ERROR(Put(Updated(old, record)).status());
  if (renames && old.rows != nullptr) old.rows->Rename(memory_, name);
  return record;
}

absl::StatusOr<Catalog::Table> Catalog::Remove(uint64_t id) {
  Table table = Find(id).value_or(nullptr);
  TableList list = Copy();
  list.Remove(id, TableList::kDropped);
  RETURN_IF_ERROR(Commit(std::move(list)));
  return table;
}

// A table that is ready, and new to this server, is one that it has lost. That
// starts empty, since its checkpoint may be long out of date.
Catalog::Entry Catalog::NewEntry(const TableRecord& record) const {
  const uint64_t restore = record.origin.restore_id;
  return {record,
          slots_ > 0 ? std::make_shared<StoredTable>(record, slots_, memory_)
                     : nullptr,
          {.available = !record.is_draft && (record.ready || restore == 0),
           .finished_restore = record.ready ? restore : 0}};
}

}  // namespace sherwood
