#pragma once

#include "s3/bucket.h"
#include "storage/blob/blob_store.h"

namespace sherwood::s3 {

// A writer whose blob goes up in parts as it grows, or in one request if it
// never fills a part.
std::unique_ptr<BlobWriter> NewUpload(std::shared_ptr<Bucket> bucket,
                                      std::string key, uint64_t about_bytes);

// Implements BlobStore::Put.
absl::Status PutIfUnchanged(Bucket& bucket, const std::string& key, Bytes bytes,
                            const std::string& over_version);

// Aborting an upload that has gone succeeds.
absl::Status AbortUpload(Bucket& bucket, const std::string& key,
                         const std::string& upload_id,
                         std::optional<Timeouts::Time> time_limit = {});

// The size of a part, counted from 1, of a blob that was expected to have about
// so many bytes. S3's 10,000 parts hold its largest object, whatever the guess.
uint64_t PartBytes(size_t number, uint64_t about_bytes);

}  // namespace sherwood::s3
