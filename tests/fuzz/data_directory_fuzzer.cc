#include <spdlog/spdlog.h>

#include "server/durability/data_directory.h"
#include "tests/fuzz/stored_files.h"
#include "tests/support/test_shard.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace sherwood;
  spdlog::set_level(spdlog::level::off);
  MemoryFileSystem files;
  PutFixture(files, data, size);
  TestShard shard(0, SlotMap::Fixed(4, 1), SystemMicros);
  const auto directory = DataDirectory::Open(
      files, {"/shard-0", DurabilityMode::kLog}, shard.engine);
  if (!directory.ok()) return 0;
  // What has been recovered can be written and recovered again.
  TestShard next(0, SlotMap::Fixed(4, 1), SystemMicros);
  if (!(*directory)->Compact({}).ok() || !files.Remove("/shard-0/lock").ok() ||
      !DataDirectory::Open(files, {"/shard-0", DurabilityMode::kLog},
                           next.engine)
           .ok())
    std::abort();
  return 0;
}
