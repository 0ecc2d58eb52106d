#pragma once

#include <thread>

#include "server/spill/live_rows.h"

namespace sherwood {

// The thread that wins disk space back. A record turns to garbage when its row
// is promoted or erased. Once there is enough of that, the live rows of the
// emptiest file are appended anew, and the file goes.
//
// It also brings rows back into memory for tables that no longer spill.
class Cleaner {
 public:
  // Start the cleaner only once a recovery has loaded its indexes. Until then,
  // every file seems empty.
  explicit Cleaner(Shard& shard);

 private:
  void Run(const std::stop_token& stop);
  // CleanEmptiest and Refill return whether there is more to do at once.
  bool CleanEmptiest(std::span<const Catalog::Table> tables,
                     const std::stop_token& stop);
  bool Refill(StoredTable& table);
  absl::Status Relocate(StoredTable& table, const ColdRun& run);

  Shard& shard_;
  std::jthread thread_;
};

}  // namespace sherwood
