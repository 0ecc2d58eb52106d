#include "server/main/follower_flags.h"

#include "absl/strings/ascii.h"
#include "core/settings.h"
#include "core/weight_codec.h"
#include "os/address.h"
#include "os/unix_socket.h"
#include "program/command_line.h"

namespace sherwood {
namespace {

constexpr char kFollowers[] = "Followers";

void RequireOk(const char* flag, const absl::Status& status) {
  if (!status.ok())
    throw CLI::ValidationError(absl::StrCat(flag, ": ", status.message()));
}

}  // namespace

void AddFollower(CLI::App& app, FollowerOptions& options) {
  const auto add = [&](const char* flag, auto& value, const char* help) {
    return app.add_option(flag, value, help)->group(kFollowers);
  };
  const auto trim = [](std::string text) {
    absl::StripAsciiWhitespace(&text);
    return text;
  };
  CLI::Option* follow =
      add("--follow", options.servers,
          "Be a read-only server that keeps these training servers' weights")
          ->delimiter(',')
          ->transform(trim)
          ->type_name("HOST:PORT,...")
          ->default_str("");
  CLI::Option* folder =
      AddLocation(app, "--follow-checkpoints", options.checkpoints,
                  "Or one that serves the newest checkpoint in this folder, or "
                  "at s3://BUCKET/PREFIX")
          ->type_name("DIR")
          ->group(kFollowers)
          ->excludes(follow);
  add("--pin", options.pin, "Serve this checkpoint, and no newer one")
      ->type_name("NAME")
      ->needs(folder);
  // SHERWOOD_TABLES and SHERWOOD_DTYPE are the sherwood command's.
  add("--tables", options.tables, "Keep only these")
      ->envname("SHERWOOD_FOLLOWER_TABLES")
      ->delimiter(',')
      ->transform(trim)
      ->type_name("NAME,...")
      ->default_str("");
  AddChoice(app, "--dtype", options.precision, kPrecisionNames,
            "Hold weights in this type; by default each table's own")
      ->envname("SHERWOOD_FOLLOWER_DTYPE")
      ->group(kFollowers);

  internal::IdentityFiles& files = options.to_servers;
  CLI::Option* ca =
      add("--follow-ca", files.ca,
          "With TLS: the authorities that vouch for the training servers")
          ->type_name("FILE")
          ->needs(follow);
  add("--follow-server-name", files.server_name,
      "The name in their certificates, if not that of their host")
      ->needs(ca);
  add("--follow-token-file", files.token, "One of their --read-tokens")
      ->type_name("FILE")
      ->needs(ca);
  CLI::Option* cert =
      add("--follow-cert", files.cert, "A client certificate for them")
          ->type_name("FILE")
          ->needs(ca);
  cert->needs(add("--follow-key", files.key, "Its private key")
                  ->type_name("FILE")
                  ->needs(cert));
}

void CheckFollower(const CLI::App& app, const FollowerOptions& options) {
  if (!options.follows()) {
    // A script's unset variable must not start a server that takes writes.
    for (const CLI::Option* option : app.get_options()) {
      if (option->get_group() != kFollowers) continue;
      const bool names_source = option->get_name().starts_with("--follow");
      if (option->count() > 0 ||
          (names_source &&
           std::getenv(option->get_envname().c_str()) != nullptr))
        throw CLI::ValidationError(
            option->get_name() +
            (names_source ? " is empty"
                          : " needs --follow or --follow-checkpoints"));
    }
    return;
  }
  for (const std::string flag :
       {"--data-dir", "--durability", "--snapshot-seconds", "--log-limit",
        "--disk-limit", "--checkpoint-dir", "--etcd"}) {
    if (app.count(flag) > 0)
      throw CLI::ValidationError(
          flag +
          " is for training servers: a follower keeps no files, and "
          "needs no etcd");
  }
  for (const std::string& address : options.servers) {
    const std::optional<std::string> socket = SocketPathOf(address);
    RequireOk("--follow", socket ? SocketAddressOf(*socket).status()
                                 : ParseAddress(address).status());
  }
  for (const std::string& name : options.tables)
    RequireOk("--tables", CheckName(name));
  if (app.count("--pin") > 0)
    RequireOk("--pin", CheckName(options.pin, "checkpoint"));
}

}  // namespace sherwood
