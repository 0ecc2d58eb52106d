// A BlobStore on S3, or on any service that speaks its protocol. docs/s3.md
// lists the settings that it takes from AWS's variables and files.
//
// The store's own failures are FAILED_PRECONDITION, as a disk's are. No error
// has a credential in it.

#pragma once

#include "s3/timeouts.h"
#include "storage/blob/blob_store.h"

namespace sherwood::s3 {

// Opens s3://BUCKET or s3://BUCKET/PREFIX. It checks the URL and the settings,
// and makes no request. Readers and writers may outlive the store.
absl::StatusOr<std::shared_ptr<BlobStore>> OpenStore(
    const std::string& url, const Timeouts& timeouts = {});

}  // namespace sherwood::s3
