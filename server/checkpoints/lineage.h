#pragma once

#include <string>
#include <vector>

#include "core/table_record.h"

namespace sherwood {

// The checkpoints that an increment of one table can build on: those since
// which its slots track their changes. Each job has its own, so that one job's
// saves neither end another's chain nor become part of it.
class Lineage {
 public:
  static constexpr size_t kMostOfAJob = 4;
  static constexpr size_t kMostInAll = 16;

  // Adds a save that is beginning, and may yet fail. A job of "" stands for a
  // restore, which every job can build on.
  void Add(const CheckpointRef& checkpoint, const std::string& job,
           const std::string& table_name, uint64_t base_id);

  // Returns the checkpoints that the job could build on, best first. A
  // checkpoint finds a table in its base by name, so those from under another
  // name are left out.
  std::vector<CheckpointRef> BasesFor(const std::string& job,
                                      const std::string& table_name) const;
  bool Has(uint64_t id, const std::string& table_name) const;
  std::vector<uint64_t> ids() const;

 private:
  struct Entry {
    CheckpointRef checkpoint;
    std::string job;
    std::string table_name;
    uint64_t last_use;  // The last save that was this one, or built on it.
  };

  std::vector<Entry> entries_;  // Newest first.
  uint64_t saves_ = 0;
};

}  // namespace sherwood
