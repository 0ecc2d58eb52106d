#include "base/invariant.h"
#include "examples/click_log.h"
#include "tests/support/scratch_files.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const sherwood::ScratchFiles files;
  const auto log = example::ReadClickLog(files.Write("clicks", {data, size}));
  SHERWOOD_INVARIANT(log.ok() || !log.status().message().empty());
  return 0;
}
