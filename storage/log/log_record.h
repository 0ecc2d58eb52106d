// A mutation as the log holds it.

#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "storage/file/encoding.h"
#include "storage/slot/mutation.h"

namespace sherwood {

// It leaves out the keys that were turned away, so a replay need not choose.
void EncodeLogRecord(uint32_t slot, Mark mark, const Mutation& mutation,
                     const Skipped& skipped, Encoder& out);

// A table of this server, or null if it has been dropped.
using FindTable = absl::FunctionRef<StoredTable*(uint64_t id)>;

// It points into the decoder's input, and at itself.
class LogRecord {
 public:
  // Leaves out the parts of tables that have been dropped.
  void Decode(Decoder& in, FindTable find);

  uint32_t slot = 0;
  Mark mark;
  Mutation mutation = {};
  std::vector<bool> turned_away;  // For a retry to be told.

 private:
  std::vector<TableWrite> parts_;
  std::vector<Terms> terms_;
};

}  // namespace sherwood
