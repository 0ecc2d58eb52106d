#include "frozen/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/status.h"
#include "os/descriptor.h"
#include "os/machine.h"

namespace sherwood::frozen {

absl::StatusOr<Mapping> Mapping::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (!file.is_open() || fstat(file.get(), &status) != 0)
    return absl::ErrnoToStatus(errno, "cannot open it");
  if (!S_ISREG(status.st_mode)) return Invalid("this is not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return Mapping(nullptr, 0);
  void* const start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map it");
  return Mapping(start, size);
}

Mapping::Mapping(void* start, size_t size)
    : start_(static_cast<std::byte*>(start), Unmap{size}),
      fits_memory_(size < TotalMemoryBytes()) {
  // Huge pages spare a lookup its TLB misses. But if the file cannot stay in
  // memory, each row from the disk would come with megabytes of others.
  madvise(start, size, fits_memory_ ? MADV_HUGEPAGE : MADV_RANDOM);
}

void Mapping::ReadAhead(size_t offset, size_t size) const {
  // Linux may read no more than this at once.
  constexpr size_t kStepBytes = 128 << 10;
  constexpr size_t kStepsAhead = 16;
  const size_t step = (offset + size) / kStepBytes;
  if (fits_memory_ || step == offset / kStepBytes) return;
  const size_t ahead = (step + kStepsAhead) * kStepBytes;
  if (ahead + kStepBytes <= bytes().size())
    madvise(start_.get() + ahead, kStepBytes, MADV_WILLNEED);
}

void Mapping::Unmap::operator()(std::byte* start) const { munmap(start, size); }

}  // namespace sherwood::frozen
