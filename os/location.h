#pragma once

#include <string_view>

namespace sherwood {

inline constexpr std::string_view kS3Scheme = "s3://";

// `location` is that of a checkpoint, or of a folder of checkpoints.
inline bool IsOnS3(std::string_view location) {
  return location.starts_with(kS3Scheme);
}

}  // namespace sherwood
