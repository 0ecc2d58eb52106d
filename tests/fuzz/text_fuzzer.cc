// word2vec, GloVe, CSV and TSV, with the detection of format and dialect.

#include "tests/fuzz/import_fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace sherwood::formats;
  RefuseOrLoad({{fuzzed_files.Write("rows", {data, size})}});
  return 0;
}
