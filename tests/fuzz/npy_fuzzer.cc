// A .npy file of keys, and one of values.

#include "tests/fuzz/import_fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace sherwood::formats;
  const auto [keys, values] = TwoFiles({data, size});
  fuzzed_files.Write("a.keys.npy", keys);
  RefuseOrLoad({{fuzzed_files.Write("a.npy", values), Format::kNpy}});
  return 0;
}
