// A byte for the width, one for the rule, and a part of Paddle 2.3 or later.

#include "tests/fuzz/import_fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace sherwood::formats;
  if (size < 2) return 0;
  const uint32_t dim = data[0] & 0xf;
  constexpr std::array kRules = {"naive", "adagrad",     "std_adagrad",
                                 "adam",  "shared_adam", "adagrad,adam"};
  const char* rule = kRules[(data[1] & 0xf) % kRules.size()];
  RefuseOrLoad(
      {.location = {fuzzed_files.Write("part-000-00000", {data + 2, size - 2})},
       .dim = dim,
       .paddle_rule = rule});
  return 0;
}
