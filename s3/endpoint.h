#pragma once

#include <string>

#include "s3/profile.h"

namespace sherwood::s3 {

// Where a bucket's requests go.
struct Endpoint {
  std::string scheme;
  std::string host;  // With its port, if one was given.
  // What comes before "/KEY": the bucket, unless that is part of the host.
  std::string path;
  std::string region;
  std::string ca_bundle;  // Empty leaves the choice to libcurl.

  std::string origin() const { return scheme + "://" + host; }
};

absl::StatusOr<Endpoint> EndpointOf(const std::string& bucket,
                                    const Profile& profile);

// Whether the text has only ASCII letters, digits and these.
bool IsMadeOf(const std::string& text, const std::string& punctuation);

}  // namespace sherwood::s3
