#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace sherwood::frozen {

// A whole file, mapped read-only for lookups at random.
class Mapping {
 public:
  static absl::StatusOr<Mapping> Open(const std::string& path);

  std::span<const std::byte> bytes() const {
    return {start_.get(), start_.get_deleter().size};
  }

  // A walk through the file calls this for each range that it reads, so that
  // the disk is read ahead of the walk.
  void ReadAhead(size_t offset, size_t size) const;

 private:
  struct Unmap {
    void operator()(std::byte* start) const;
    size_t size;
  };

  Mapping(void* start, size_t size);

  std::unique_ptr<std::byte, Unmap> start_;
  bool fits_memory_;
};

}  // namespace sherwood::frozen
