#pragma once

#include "s3/bucket.h"
#include "storage/blob/blob_store.h"

namespace sherwood::s3 {

// A reader of the object as it is now. It takes one request, which also brings
// the object's last bytes, since that is where a part has its index.
absl::StatusOr<std::unique_ptr<BlobReader>> OpenDownload(
    std::shared_ptr<Bucket> bucket, std::string key);

}  // namespace sherwood::s3
