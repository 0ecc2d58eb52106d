#pragma once

#include <list>

#include "server/cluster/inbox.h"
#include "server/cluster/report.h"

namespace sherwood {

// Finds out how a server is doing: whom it can talk with, and what room it has.
// For one thread, except that any may call NoteClient.
class Checkup {
 public:
  Checkup(LinkContext& context, const Inbox& inbox)
      : context_(context), inbox_(inbox) {}

  // Notes that a client has reached this server. A client that is held up asks
  // each server for the map, again and again.
  void NoteClient() { last_client_ = SteadyClock::now(); }

  // Brings the report up to date. It hangs if the data disk does.
  void Run(const std::list<Link>& links, Report& report);

  // Reads a cold row now and then, and hangs or fails if the disk does not
  // answer. Calls that wait for such reads log nothing, so the log cannot tell.
  absl::Status ProbeColdRows();

  // Decides what this server should do, as a primary, about the others.
  SlotCopy::Verdict Judge(const Report& own,
                          std::span<const Report> listed) const;

 private:
  void CheckLinks(const std::list<Link>& links, Report& report);
  void CheckDisk(Report& report);
  bool IsDiskFull() const;
  void MeasureRoom(Report& report) const;
  uint64_t RoomToSpill(const Report& report) const;

  LinkContext& context_;
  const Inbox& inbox_;
  std::atomic<SteadyClock::time_point> last_client_ =
      SteadyClock::time_point::min();
  bool is_cut_off_ = true;
  SteadyClock::time_point next_measure_;
  SteadyClock::time_point next_probe_;
  SteadyClock::time_point disk_had_room_ = SteadyClock::now();
  uint64_t disk_activity_ = 0;
};

}  // namespace sherwood
