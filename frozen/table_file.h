#pragma once

#include <string>
#include <vector>

#include "frozen/checked_pages.h"
#include "frozen/format.h"
#include "frozen/mapping.h"

namespace sherwood::frozen {

// An open frozen table. Whatever its pilots hold, they lead to one of its
// slots.
struct TableFile {
  static absl::StatusOr<TableFile> Open(const std::string& path);

  const std::byte* At(uint64_t offset) const {
    return mapping.bytes().data() + offset;
  }

  // Returns the error for a page that has failed its check.
  absl::Status DamageNear(uint64_t offset) const;

  // Fails if another file has been copied over this one, as `cp` would do it.
  // Pages that have passed their checks would then hold other rows, or be gone,
  // so a call checks this both before and after it reads them.
  absl::Status CheckNotOverwritten() const;

  std::string path;
  uint64_t header_checksum;
  std::string name;
  uint64_t rows;
  Geometry geometry;
  CheckedPages pages;
  Mapping mapping;
  std::vector<Partition> partitions;
};

}  // namespace sherwood::frozen
