#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "core/descriptor.h"
#include "sherwood/frozen_table.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace sherwood;
  const Descriptor file(memfd_create("frozen", 0));
  if (write(file.get(), data, size) != static_cast<ssize_t>(size)) std::abort();
  const auto table =
      FrozenTable::Open("/proc/self/fd/" + std::to_string(file.get()));
  if (!table.ok()) return 0;

  // Some of the file's own keys, and after them others.
  std::vector<Key> keys(64);
  for (Key next = 0; Key & key : keys) key = next++;
  const size_t dim = table->dim();
  std::vector<float> rows(keys.size() * dim);
  const std::vector<int64_t> offsets = {0, 5, 5, 64};
  FrozenTable::Cursor cursor;
  const bool answered = table
                            ->Read(cursor, std::span(keys).first(48),
                                   std::span(rows).first(48 * dim))
                            .ok() &&
                        table->Lookup(keys, rows).ok() &&
                        table
                            ->Lookup(keys, std::span(rows).first(3 * dim),
                                     {{Pooling::kMean, offsets}})
                            .ok();
  if (!answered && table->Verify().ok()) std::abort();
  return 0;
}
