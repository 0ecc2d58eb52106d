#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "server/catalog/table_list.h"

namespace sherwood {

// This server's tables. admin.proto has the rules. A change is made durable
// before anyone sees it, and lookups do not wait for that. Thread-safe.
class Catalog {
 public:
  using Entry = TableList::Entry;
  using Table = TableList::Table;
  // Stores a list. It fails with UNKNOWN if a restart might find the list
  // despite the failure.
  using Persist = std::function<absl::Status(const TableList&)>;

  // A table as a checkpoint has it.
  struct Saved {
    TableConfig config;  // With the name that it is to have.
    SettingSet altered = 0;
    bool keeps_rows_whole = false;
    std::string saved_name;
  };

  // A catalog with no slots only makes decisions, and its entries have no rows.
  Catalog(uint32_t slots, RowMemory& memory) : slots_(slots), memory_(memory) {}

  // Starts from a stored list, whose entries have no rows. Call it before
  // serving.
  void Recover(const TableList& stored, Persist persist);

  // Takes an elastic cluster's list, whose entries have no rows.
  absl::Status Follow(const TableList& decided);

  // Create, CreateDraft, Publish, Alter and Restore make decisions, so only
  // shard 0 calls them. The settings that they take are complete. With a
  // `new_id`, the table must be new, and gets that id.
  absl::StatusOr<TableRecord> Create(const TableConfig& config, bool ready,
                                     uint64_t new_id = 0);
  // Makes the draft of a copy of table `source`, which Publish makes a table.
  absl::StatusOr<TableRecord> CreateDraft(uint64_t source,
                                          const TableConfig& config, bool ready,
                                          uint64_t new_id);
  absl::StatusOr<TableRecord> Publish(uint64_t id);
  absl::StatusOr<TableRecord> Alter(uint64_t id, const Alteration& alteration);
  // Replaces the tables of these names, all or none. With `live`, one that is
  // available and fits is to be brought up to date instead.
  absl::StatusOr<std::vector<TableRecord>> Restore(
      std::span<const Saved> tables, const Origin& origin, bool live);

  // Merges in a record that shard 0 has decided on.
  absl::StatusOr<TableRecord> Install(TableRecord record,
                                      bool accept_data_loss);

  // Drops a table, and returns it, or null if this server did not have it.
  absl::StatusOr<Table> Drop(uint64_t id);
  // Drops a draft. It spares one that has been published and, unless
  // `even_if_filled`, one whose share here is filled.
  absl::StatusOr<Table> DropDraft(uint64_t id, bool even_if_filled);

  absl::Status SetLoading(uint64_t id, const TableList::Loading& loading);

  // A change that failed may be on the disk, where a restart would find it and
  // discard later writes. This stores the current list again, and no write may
  // be applied until it has succeeded.
  absl::Status ResolveDoubt();

  // Fails with NOT_FOUND if the table was dropped, ABORTED if a restore
  // replaced it, and DATA_LOSS if this server never knew it.
  absl::StatusOr<Table> Find(uint64_t id) const;
  // Like Find, but also UNAVAILABLE until a restored table has its rows, or a
  // draft is published.
  absl::StatusOr<Table> FindAvailable(uint64_t id) const;
  // Like FindAvailable, but also UNAVAILABLE until a live restore has ended,
  // which could undo a write, even after a restart.
  absl::StatusOr<Table> FindLoaded(uint64_t id) const;
  absl::StatusOr<Table> Find(const std::string& name) const;
  absl::StatusOr<Table> FindByIdentity(uint64_t identity) const;

  // Returns the tables in order of name, including drafts.
  std::vector<Table> List() const;

  // Calls body(List()), and holds changes back meanwhile.
  void Frozen(const std::function<void(const std::vector<Table>&)>& body);

  // Returns once some table needs loading, or false on a stop.
  bool AwaitLoad(const std::stop_token& stop);

  // Fails if there is no memory for this many tables in all.
  absl::Status CheckRoomFor(size_t tables) const;

 private:
  TableList Copy() const;
  absl::Status Store(const TableList& list)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  absl::Status Commit(TableList list)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  absl::StatusOr<TableRecord> Put(const Entry& entry)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  absl::StatusOr<TableRecord> Add(const TableRecord& record)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  absl::StatusOr<TableRecord> Update(const Entry& old,
                                     const TableRecord& record)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  absl::StatusOr<Table> Remove(uint64_t id)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  Entry NewEntry(const TableRecord& record) const;

  const uint32_t slots_;
  RowMemory& memory_;
  Mutex change_mutex_;  // Taken before a slot's lock, and before mutex_.
  std::condition_variable_any changed_;
  Persist persist_ ABSL_GUARDED_BY(change_mutex_);
  std::atomic<bool> in_doubt_ = false;
  std::atomic<bool> follows_ = false;
  mutable SharedMutex mutex_;  // Never held with a slot's.
  TableList list_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sherwood
