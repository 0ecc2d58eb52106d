#include "server/access/tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "base/invariant.h"
#include "base/status.h"
#include "core/limits.h"
#include "transport/credentials.h"

namespace sherwood {

Tokens::Digest Tokens::DigestOf(std::string_view token) {
  Digest digest;
  SHERWOOD_INVARIANT(
      SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(),
             digest.data()) != nullptr);
  return digest;
}

absl::StatusOr<Tokens> Tokens::Load(const std::string& path) {
  Tokens loaded;
  if (path.empty()) return loaded;
  ASSIGN_OR_RETURN(const std::vector<std::string> tokens, ReadTokens(path));
  if (tokens.size() > kMaxTokens)
    return Invalid(path, " has over ", kMaxTokens, " tokens");
  for (const std::string& token : tokens)
    loaded.digests_.push_back(DigestOf(token));
  return loaded;
}

bool Tokens::Has(const Digest& digest) const {
  bool found = false;
  for (const Digest& own : digests_)
    found |= CRYPTO_memcmp(own.data(), digest.data(), digest.size()) == 0;
  return found;
}

bool Tokens::Overlaps(const Tokens& other) const {
  return std::ranges::find_first_of(digests_, other.digests_) != digests_.end();
}

}  // namespace sherwood
