#include <spdlog/spdlog.h>

#include "server/durability/data_directory.h"
#include "tests/fuzz/spilled_files.h"
#include "tests/fuzz/stored_files.h"
#include "tests/support/test_shard.h"

namespace sherwood {
namespace {

// What has been recovered can be read, written and recovered again.
void RecoverTwice(MemoryFileSystem& files, const std::string& path) {
  TestShard shard(0, SlotMap::Fixed(4, 1), SystemMicros);
  const auto directory = DataDirectory::Open(files, {path}, shard.engine);
  if (!directory.ok()) return;
  for (const Catalog::Table& table : shard.catalog().List()) {
    for (const uint32_t slot : shard.own_slots())
      shard.cell(slot, *table->rows).KeysAfter({}, SIZE_MAX).IgnoreError();
  }
  TestShard next(0, SlotMap::Fixed(4, 1), SystemMicros);
  if (!(*directory)->Compact({}).ok() || !files.Remove(path + "/lock").ok() ||
      !DataDirectory::Open(files, {path}, next.engine).ok())
    std::abort();
}

}  // namespace
}  // namespace sherwood

// An input is a file of the fixture, or else edits to a snapshot that has an
// index of cold rows.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace sherwood;
  spdlog::set_level(spdlog::level::off);
  MemoryFileSystem files;
  if (PutFixture(files, data, size)) {
    RecoverTwice(files, "/shard-0");
  } else {
    SpilledFiles::Get().Put(files, "/data/snapshot-", {data, size});
    RecoverTwice(files, "/data");
  }
  return 0;
}
