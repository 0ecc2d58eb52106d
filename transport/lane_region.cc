#include "transport/lane_region.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <utility>

#include "base/invariant.h"

namespace sherwood {

Descriptor LaneRegion::MakeFile(size_t capacity) {
  Descriptor file(
      memfd_create("sherwood-lane", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const auto bytes = static_cast<off_t>(kHeaderBytes + capacity);
  if (!file.is_open() || fallocate(file.get(), 0, 0, bytes) != 0 ||
      fcntl(file.get(), F_ADD_SEALS,
            F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    return Descriptor();
  return file;
}

std::unique_ptr<LaneRegion> LaneRegion::Map(const Descriptor& file,
                                            size_t capacity) {
  const size_t bytes = kHeaderBytes + capacity;
  if (struct stat status = {}; fstat(file.get(), &status) != 0 ||
                               bytes < capacity ||
                               std::cmp_less(status.st_size, bytes))
    return nullptr;
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_POPULATE, file.get(), 0);
  if (start == MAP_FAILED) return nullptr;
  madvise(start, bytes, MADV_DONTFORK);
  return std::unique_ptr<LaneRegion>(
      new LaneRegion(static_cast<std::byte*>(start), capacity));
}

LaneRegion::~LaneRegion() { munmap(start_, kHeaderBytes + capacity_); }

void LaneRegion::Write(const Rope& message) const {
  SHERWOOD_INVARIANT(message.size() <= capacity_);
  RopeReader(message).Read(start_ + kHeaderBytes, message.size());
}

Rope LaneRegion::View(size_t bytes, const Rope::Owner& owner) const {
  SHERWOOD_INVARIANT(bytes <= capacity_);
  Rope message;
  message.Append(std::span(start_ + kHeaderBytes, bytes), owner);
  return message;
}

void LaneRegion::Discard() const {
  madvise(start_, kHeaderBytes + capacity_, MADV_REMOVE);
}

}  // namespace sherwood
