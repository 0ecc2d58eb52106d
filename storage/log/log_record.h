// A mutation as the log holds it.

#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "storage/file/encoding.h"
#include "storage/slot/mutation.h"

namespace sherwood {

void EncodeLogRecord(uint32_t slot, Mark mark, const Mutation& mutation,
                     Encoder& out);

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

 private:
  std::vector<Mutation::Part> parts_;
  std::vector<Optimizer> optimizers_;
};

}  // namespace sherwood
