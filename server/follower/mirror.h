#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/random_id.h"
#include "server/follower/follower.h"
#include "sherwood/v1/feed.pb.h"

namespace sherwood {

// What a follower has of a training cluster, table by table and slot by slot.
// Ids and slots are the cluster's. It is for one thread.
//
// No one server's list decides what tables there are, since any may be late or
// have lost its rows. A table comes once some server lists it, and goes only
// once some server says that it was dropped, or another takes its name.
class Mirror {
 public:
  // The state of one table in one slot.
  enum CellState : uint8_t {
    kWhole,       // It lacks only changes that the slot has noted.
    kUnfollowed,  // Its changes do not come.
    kUnwalked,    // They come, but it has missed some.
    kShort,       // There was no memory for some of its rows.
  };

  struct Table {
    TableRecord record;
    std::shared_ptr<ServedTable> rows;
    std::vector<CellState> cells;         // By slot.
    size_t unfinished = 0;                // Cells that are not whole.
    SteadyClock::time_point stale_since;  // Valid while there are any.
    bool is_loaded = false;               // It has been whole, so it is served.
    // The cluster no longer has it. After a restore it is still served, until
    // its successor is loaded.
    bool is_gone = false;
    bool is_renamed = false;  // Since it was last published.
  };

  struct SourceSlot {
    v1::Bookmark bookmark;
    bool is_open = false;  // Its server gave its changes when last asked.
    // It has the changes that had been made by then.
    std::optional<SteadyClock::time_point> fresh_at;
  };

  explicit Mirror(Follower& follower) : follower_(follower) {}

  uint64_t follower_id() const { return follower_id_; }

  // With another number of slots than before, everything is read again.
  void SetSlots(uint32_t slots);
  uint32_t slots() const { return static_cast<uint32_t>(slots_.size()); }
  SourceSlot& slot(uint32_t index) { return slots_[index]; }
  // The slots that have some of this follower's keys.
  const std::vector<uint32_t>& needed_slots() const { return needed_slots_; }

  std::map<uint64_t, Table>& tables() { return tables_; }
  Table* Find(uint64_t id);  // Or null.
  // Takes a server's list of tables.
  void Learn(std::span<const TableRecord> list);
  // Takes a server's reason for not having a table. Returns whether it is one
  // that holds the follower back.
  bool LearnAbsence(Table& table, const absl::Status& why);

  void Set(Table& table, uint32_t slot, CellState state);
  // `all_fit` says whether every row that came meanwhile found memory.
  void EndWalk(Table& table, uint32_t slot, bool all_fit);
  // Takes keys of one slot, and passes over other followers'. Returns whether
  // all found memory.
  bool Put(Table& table, uint32_t slot, std::span<const Key> keys,
           const float* weights);

  // Forgets tables that will never be served, and publishes the rest if they
  // have changed. is_listed(id) says whether some server has the table.
  void Publish(absl::FunctionRef<bool(uint64_t)> is_listed);
  // Call this periodically. It has the cells that were short of memory walked
  // again.
  void RetryShort();

  // How fresh the mirror is, and how many mutations it has.
  Follower::Standing CurrentStanding() const;
  // Returns OK, or why rows are missing through no fault of a server.
  absl::Status Trouble() const;

 private:
  void LearnOne(const TableRecord& record);
  // When the mirror last had all that the cluster had, or nothing until it has
  // heard from each slot.
  std::optional<SteadyClock::time_point> FreshAt() const;
  SteadyClock::time_point ReportedFreshAt() const {
    return follower_.standing().fresh_at;
  }
  void StartOver(Table& table);
  void MakeRoomFor(Table& table);
  void TakeName(Table& table);
  void Prune(absl::FunctionRef<bool(uint64_t)> is_listed);
  // Returns the other table that is served under its name, or null.
  Table* RivalOf(const Table& table);
  const std::string* MissingName() const;

  Follower& follower_;
  const uint64_t follower_id_ = RandomId();
  std::vector<uint32_t> needed_slots_;
  std::vector<SourceSlot> slots_;
  std::vector<bool> is_wholly_own_;  // By slot.
  std::map<uint64_t, Table> tables_;
  absl::Status shortage_;
  SteadyClock::time_point has_fitted_at_;  // When there was last no shortage.
  // The last retry, or the end of a later walk.
  SteadyClock::time_point retried_at_;
  bool has_changed_ = false;  // Since it last published.
  bool is_complete_ = false;
};

}  // namespace sherwood
