#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace sherwood {

// Each may do all that those before it may.
enum class Role : uint8_t { kNone, kReader, kWriter };

// The bearer tokens that a server takes.
class Tokens {
 public:
  // Either path may be empty.
  static absl::StatusOr<Tokens> Load(const std::string& write_path,
                                     const std::string& read_path);

  // For an authorization header. The time that it takes tells nothing of the
  // tokens, not even their lengths: it compares digests, and always all of
  // them.
  Role RoleOf(std::string_view header) const;

  bool operator==(const Tokens&) const = default;

 private:
  using Digest = std::array<unsigned char, 32>;

  absl::Status Add(const std::string& path, Role role);

  std::vector<std::pair<Digest, Role>> digests_;
};

}  // namespace sherwood
