#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "base/mutex.h"
#include "core/weight_codec.h"
#include "sherwood/table_config.h"
#include "storage/memory/row_memory.h"

namespace sherwood {

class ServedTable;

// The memory and the locks that a follower's tables share. One thread makes
// and changes tables, and any number read them. It outlives them all.
class ServedStore {
 public:
  explicit ServedStore(uint32_t slots) : locks_(slots) {}

  std::shared_ptr<ServedTable> NewTable(WeightCodec codec, Layout layout);
  // ServedTable explains overlays. `base` must not be an overlay itself.
  std::shared_ptr<ServedTable> NewOverlay(std::shared_ptr<ServedTable> base);

  // Makes loose maps as small as they may be. Returns whether there were any.
  bool Tighten();
  // Gives the memory of rows and tables that have gone back to the system. The
  // writing thread calls it now and then.
  void CloseHoles();

  uint32_t slots() const { return static_cast<uint32_t>(locks_.size()); }
  RowMemory& memory() { return memory_; }

 private:
  friend ServedTable;

  struct alignas(64) SlotLock : SharedMutex {};

  std::vector<std::shared_ptr<ServedTable>> LiveTables();

  RowMemory memory_;
  std::deque<SlotLock> locks_;  // Each guards its slot of every table.
  std::vector<std::weak_ptr<ServedTable>> tables_;
};

}  // namespace sherwood
