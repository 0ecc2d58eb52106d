// A meta file of Paddle 2.0 to 2.2, and its block.

#include "tests/fuzz/import_fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace sherwood::formats;
  const auto [meta, block] = TwoFiles({data, size});
  fuzzed_files.Write("a.block0.meta", meta);
  RefuseOrLoad({{fuzzed_files.Write("a.block0.txt", block)}});
  return 0;
}
