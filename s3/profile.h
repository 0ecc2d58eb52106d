// AWS's standard settings: its variables, and one profile from its two files.

#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace sherwood::s3 {

// Returns an environment variable, or "" if it is not set.
std::string Variable(const char* name);

class Profile {
 public:
  // A nested key is "s3.addressing_style".
  using Section = std::map<std::string, std::string>;

  // Reads the profile that AWS_PROFILE names, or else "default", which need
  // not exist. Errors never quote the files.
  static absl::StatusOr<Profile> Read();

  // Returns "" if the profile does not have the key.
  std::string Get(const std::string& key) const;
  // Returns the variable if it is set, and else the key's value.
  std::string Get(const char* variable, const std::string& key) const;
  // The profile's name for errors, as in "the AWS profile 'default'".
  const std::string& title() const { return title_; }

 private:
  std::string title_;
  Section values_;
};

}  // namespace sherwood::s3
