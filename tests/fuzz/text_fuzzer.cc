// word2vec, also binary, GloVe, CSV and TSV, with and without the flags that
// settle a layout, and the naming of other formats.

#include "tests/fuzz/import_fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace sherwood::formats;
  const Location file = {fuzzed_files.Write("rows", {data, size})};
  RefuseOrLoad({file});
  RefuseOrLoad({.location = file,
                .separator = ',',
                .header = true,
                .key_column = "2",
                .value_columns = "3:4"});
  RefuseOrLoad(
      {.location = file, .dim = 2, .header = false, .key_column = "none"});
  return 0;
}
