#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

#include "os/descriptor.h"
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
  std::iota(keys.begin(), keys.end(), 0);
  const size_t dim = table->dim();
  std::vector<float> rows(keys.size() * dim);
  const std::vector<int64_t> offsets = {0, 5, 5, 64};
  FrozenTable::Cursor cursor;
  const auto first = [&](size_t n) { return std::span(rows).first(n * dim); };
  absl::Status status =
      table->Read(cursor, std::span(keys).first(48), first(48)).status();
  status.Update(table->Lookup(keys, rows));
  status.Update(table->Lookup(keys, first(3), {{Pooling::kMean, offsets}}));
  if (!status.ok() && table->Verify().ok()) std::abort();
  return 0;
}
