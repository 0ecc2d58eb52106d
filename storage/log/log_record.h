// A mutation as the log holds it.

#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "storage/file/encoding.h"
#include "storage/slot/mutation.h"
#include "storage/slot/slot_history.h"

namespace sherwood {

// A table of this server, or null if it has been dropped.
using FindTable = absl::FunctionRef<StoredTable*(uint64_t id)>;

// It points into the decoder's input, and at itself.
class LogRecord {
 public:
  enum Purpose : uint8_t {
    kMutation,
    kChunk,  // Rows of a slot that is being copied, as they were at `mark`.
    kReset,  // The slot starts again, with no rows and with `history`.
  };

  // Leaves out the parts of tables that have been dropped. One that `is_live`
  // is another server's, and a copy must take all its keys.
  void Decode(Decoder& in, FindTable find, bool is_live = false);

  Purpose purpose = kMutation;
  SlotHistory history;
  uint32_t slot = 0;
  Mark mark;
  Mutation mutation = {};
  std::vector<bool> turned_away;  // For a retry to be told.

 private:
  std::vector<TableWrite> parts_;
  std::vector<Terms> terms_;
};

// It leaves out the keys that were turned away, so a replay need not choose.
void EncodeLogRecord(uint32_t slot, Mark mark, const Mutation& mutation,
                     const Skipped& skipped, Encoder& out,
                     LogRecord::Purpose purpose = LogRecord::kMutation);

void EncodeReset(uint32_t slot, const SlotHistory& history, Encoder& out);

}  // namespace sherwood
