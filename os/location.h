#pragma once

#include <string_view>

namespace sherwood {

inline constexpr std::string_view kS3Scheme = "s3://";

// Of a checkpoint, or of a directory of them.
inline bool IsOnS3(std::string_view location) {
  return location.starts_with(kS3Scheme);
}

}  // namespace sherwood
