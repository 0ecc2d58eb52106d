// AWS's Signature Version 4. libcurl has its own, but before version 8 that
// signs some queries and keys wrongly.

#pragma once

#include <map>
#include <string>

#include "s3/credentials.h"
#include "storage/file/file_system.h"

namespace sherwood::s3 {

// A query's parameters, or headers with their names in lower case.
using Fields = std::map<std::string, std::string>;

// Paths and queries are sent just as they are signed.
std::string EncodePath(const std::string& path);
std::string EncodeQuery(const Fields& query);

// The headers that let a store refuse a body that has changed on the way.
Fields DigestHeaders(Bytes body);

// Adds the date, the token and the signature to `headers`, which must have
// "host" and the DigestHeaders. The path and the query are encoded.
void Sign(const std::string& method, const std::string& path,
          const std::string& query, const std::string& region,
          const Credentials& credentials, absl::Time now, Fields& headers);

}  // namespace sherwood::s3
