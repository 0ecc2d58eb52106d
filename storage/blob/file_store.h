// Blobs as files, in a local directory or a mount.

#pragma once

#include <memory>
#include <string>

#include "storage/blob/blob_store.h"

namespace sherwood {

// A directory that is `on_demand` is made with its first folder. Its listings
// include unfinished blobs, under NewFile's temporary names. Put locks the
// folder while it replaces a blob.
std::shared_ptr<BlobStore> FileStore(FileSystem& files, std::string path,
                                     bool on_demand = false);

// Creates a single blob as a file, at any path.
absl::StatusOr<std::unique_ptr<BlobWriter>> CreateFileBlob(
    FileSystem& files, const std::string& path);

}  // namespace sherwood
