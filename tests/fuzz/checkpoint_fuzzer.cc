#include "storage/checkpoint/checkpoint.h"
#include "tests/fuzz/stored_files.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace sherwood;
  MemoryFileSystem files;
  PutFixture(files, data, size);
  auto checkpoint = Checkpoint::Open({files, "/checkpoints"}, "increment");
  if (!checkpoint.ok() || checkpoint->manifest().tables.empty()) return 0;
  const std::vector<Manifest::Table>& tables = checkpoint->manifest().tables;
  const Checkpoint::Selection selection = {
      tables[size % tables.size()].config.name};
  const auto go_on = [](const auto&) { return absl::OkStatus(); };
  const bool verified = checkpoint->Verify({&selection, 1}, go_on).ok();
  // A restore counts on this.
  if (!checkpoint->Read(selection, go_on).ok() && verified) std::abort();
  return 0;
}
