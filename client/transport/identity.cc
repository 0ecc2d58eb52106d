#include "client/transport/identity.h"

#include <cstdlib>

#include "core/status.h"

namespace sherwood::internal {
namespace {

Credentials FromEnvironment() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
  };
  return {variable("SHERWOOD_TLS_CA"), variable("SHERWOOD_TLS_SERVER_NAME"),
          variable("SHERWOOD_CLIENT_CERT"), variable("SHERWOOD_CLIENT_KEY"),
          variable("SHERWOOD_TOKEN_FILE")};
}

}  // namespace

absl::StatusOr<Identity> Identity::Load(const ClientOptions& options) {
  const auto [ca, server_name, cert, key, token_file] =
      options.credentials.value_or(FromEnvironment());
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
  if (token_file.empty()) return identity;
  ASSIGN_OR_RETURN(const auto tokens, ReadTokens(token_file));
  if (tokens.size() > 1)
    return Invalid(token_file, " has ", tokens.size(),
                   " tokens, and a client takes one");
  identity.authorization = kTokenPrefix + tokens[0];
  return identity;
}

}  // namespace sherwood::internal
