#pragma once

#include "os/location.h"
#include "s3/s3_store.h"
#include "storage/blob/file_store.h"

namespace sherwood {

// Opens a folder or an address on S3, and neither looks at it nor makes it.
inline absl::StatusOr<std::shared_ptr<BlobStore>> OpenLocation(
    const std::string& location, FileSystem& files = FileSystem::Real(),
    bool on_demand = false) {
  if (IsOnS3(location)) return s3::OpenStore(location);
  return FileStore(files, location, on_demand);
}

}  // namespace sherwood
