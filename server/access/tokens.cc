#include "server/access/tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "core/invariant.h"
#include "core/limits.h"
#include "core/status.h"
#include "proto/credentials.h"

namespace sherwood {
namespace {

auto DigestOf(std::string_view token) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest;
  SHERWOOD_INVARIANT(
      SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(),
             digest.data()) != nullptr);
  return digest;
}

}  // namespace

absl::StatusOr<Tokens> Tokens::Load(const std::string& write_path,
                                    const std::string& read_path) {
  Tokens tokens;
  RETURN_IF_ERROR(tokens.Add(write_path, Role::kWriter));
  RETURN_IF_ERROR(tokens.Add(read_path, Role::kReader));
  return tokens;
}

Role Tokens::RoleOf(std::string_view header) const {
  if (!absl::StartsWithIgnoreCase({header.data(), header.size()}, kTokenPrefix))
    return Role::kNone;
  const Digest given = DigestOf(header.substr(sizeof(kTokenPrefix) - 1));
  Role found = Role::kNone;
  for (const auto& [digest, role] : digests_) {
    if (CRYPTO_memcmp(digest.data(), given.data(), given.size()) == 0)
      found = role;
  }
  return found;
}

absl::Status Tokens::Add(const std::string& path, Role role) {
  if (path.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<std::string> tokens, ReadTokens(path));
  if (tokens.size() > kMaxTokens)
    return Invalid(path, " has over ", kMaxTokens, " tokens");
  for (const std::string& token : tokens) {
    if (const Role has = RoleOf(kTokenPrefix + token);
        has != Role::kNone && has != role)
      return Invalid(path, " has a token that --write-tokens has too");
    digests_.emplace_back(DigestOf(token), role);
  }
  return absl::OkStatus();
}

}  // namespace sherwood
