#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace sherwood {

// One file's bearer tokens. It keeps only their digests.
class Tokens {
 public:
  using Digest = std::array<unsigned char, 32>;
  static Digest DigestOf(std::string_view token);

  // An empty path gives no tokens.
  static absl::StatusOr<Tokens> Load(const std::string& path);

  // The time that Has takes reveals nothing of the tokens, not even their
  // lengths.
  bool Has(const Digest& digest) const;
  bool Overlaps(const Tokens& other) const;

  bool operator==(const Tokens&) const = default;

 private:
  std::vector<Digest> digests_;
};

}  // namespace sherwood
