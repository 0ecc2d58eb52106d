#include "transport/identity.h"

#include <cstdlib>

#include "base/status.h"

namespace sherwood::internal {
namespace {

absl::StatusOr<std::string> ReadAuthorization(const std::string& token_file) {
  if (token_file.empty()) return "";
  ASSIGN_OR_RETURN(const auto tokens, ReadTokens(token_file));
  if (tokens.size() > 1)
    return Invalid(token_file, " has ", tokens.size(),
                   " tokens, and a client takes one");
  return kTokenPrefix + tokens[0];
}

}  // namespace

absl::StatusOr<Identity> Identity::Load(const IdentityFiles& files) {
  const auto& [ca, server_name, cert, key, token_file] = files;
  if (cert.empty() != key.empty())
    return Invalid(
        "SHERWOOD_CLIENT_CERT and SHERWOOD_CLIENT_KEY go together, and only "
        "one is set");
  Identity identity = {.server_name = server_name};
  if (ca.empty()) {
    if (server_name.empty() && cert.empty() && token_file.empty())
      return identity;
    return Invalid(
        "a token, a client certificate or a server name is used only with "
        "TLS: set SHERWOOD_TLS_CA too");
  }
  ASSIGN_OR_RETURN(identity.tls, Tls::Load(Tls::kClient, {ca, cert, key}));
  ASSIGN_OR_RETURN(identity.authorization, ReadAuthorization(token_file));
  return identity;
}

bool Identity::IsOutdated(const IdentityFiles& files) const {
  if (!tls) return false;
  const auto contents = ReadTlsFiles({files.ca, files.cert, files.key});
  const auto header = ReadAuthorization(files.token);
  return contents.ok() && header.ok() &&
         (*contents != tls->contents || *header != authorization);
}

}  // namespace sherwood::internal
