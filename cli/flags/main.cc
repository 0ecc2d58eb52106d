// The sherwood command's common flags, and its exit codes.

#include <algorithm>
#include <iostream>
#include <string_view>

#include "base/printable.h"
#include "cli/flags/flags.h"

namespace sherwood::cli {
namespace {

constexpr int kExitUnreachable = 3;
constexpr int kExitNotFound = 4;
constexpr int kExitRefused = 5;

constexpr double kPatientTimeoutSeconds = 60;

int ExitCodeFor(const absl::Status& status) {
  if (status.ok()) return 0;
  if (absl::IsInvalidArgument(status)) return kExitUsage;
  if (absl::IsDeadlineExceeded(status)) return kExitUnreachable;
  if (absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status))
    return kExitRefused;
  return absl::IsNotFound(status) ? kExitNotFound : kExitFailure;
}

void AddCredentials(CLI::App& app, Credentials& credentials) {
  const auto add = [&](const char* flag, std::string& value, const char* help) {
    return app.add_option(flag, value, help)
        ->type_name("FILE")
        ->group("Credentials");
  };
  add("--tls-ca", credentials.tls_ca,
      "Turns TLS on: the authorities that vouch for servers, in PEM");
  add("--tls-server-name", credentials.tls_server_name,
      "The name on the servers' certificates, if not their host's")
      ->type_name("NAME");
  add("--client-cert", credentials.client_cert,
      "This client's certificate, for servers with a --client-ca");
  add("--client-key", credentials.client_key,
      "The private key of that certificate");
  add("--token-file", credentials.token_file,
      "A file that holds a bearer token");
}

// CLI11 would read every command's variables, whichever is run. A variable that
// suits one command could then fail another.
void IgnoreVariablesOfOtherCommands(CLI::App& app) {
  const std::vector<CLI::App*> commands = app.get_subcommands({});
  for (CLI::App* chosen : commands) {
    chosen->preparse_callback([commands, chosen](size_t) {
      for (CLI::App* other : commands) {
        if (other == chosen) continue;
        for (CLI::Option* option : OwnOptions(*other)) option->envname("");
      }
    });
  }
}

// Turns `sherwood help COMMAND` into `sherwood COMMAND --help`. If there is no
// such command, it leaves only the name, for the parser to refuse.
void TakeHelpAsAFlag(CLI::App& app, int& argc, char** argv) {
  static char flag[] = "--help";
  if (argc < 2 || std::string_view(argv[1]) != "help") return;
  std::shift_left(argv + 1, argv + argc, 1);
  argv[argc - 1] = flag;
  const auto is_named = [&](CLI::App* c) { return c->check_name(argv[1]); };
  if (argv[1][0] != '-' && app.get_subcommands(is_named).empty()) argc = 2;
}

int Main(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Runs and administers Sherwood clusters.", "sherwood");
  app.footer(
      "Exit codes: 0 done, 1 failed, 2 bad arguments or input, 3 a server is "
      "unreachable, 4 no such table or checkpoint, 5 credentials were "
      "refused.");
  app.require_subcommand(0, 1)->fallthrough();
  app.add_option("--servers", arguments.servers,
                 "Every shard's HOST:PORT or unix:PATH, separated by commas; "
                 "or any of an elastic cluster's")
      ->capture_default_str();
  app.add_option("--timeout", arguments.timeout_s,
                 "Seconds to wait for a server: 5 by default, or 60 for "
                 "commands that wait for disks")
      ->check(CLI::Range(0.001, 86400.0).description(""));
  app.add_flag("--json", arguments.json, "Print JSON");
  app.add_flag("--accept-data-loss", arguments.accept_data_loss,
               "Make the table again, empty, on servers that have lost it");

  AddCredentials(app, arguments.credentials);

  Commands commands(app, arguments);
  AddClusterCommands(commands);
  AddTableCommands(commands);
  AddCheckpointCommands(commands);
  AddRestoreCommand(commands);
  AddImportCommand(commands);
  AddExportCommand(commands);
  AddInspectCommands(commands);

  AddVariablesAndConfigFile(app);
  IgnoreVariablesOfOtherCommands(app);
  TakeHelpAsAFlag(app, argc, argv);
  if (const std::optional<int> exit_code = Parse(app, argc, argv))
    return *exit_code;
  const auto& [run, patience] = commands.chosen();
  if (run == nullptr) {
    std::cerr << app.help();
    return kExitUsage;
  }
  if (!arguments.timeout_s && patience == Commands::kPatient)
    arguments.timeout_s = kPatientTimeoutSeconds;
  // gRPC would print its own account of each failed handshake.
  if (!app.got_subcommand("up"))
    setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);
  const absl::Status status = run(arguments);
  if (!status.ok())
    std::cerr << "sherwood: " << Printable(std::string(status.message()))
              << "\n";
  return ExitCodeFor(status);
}

}  // namespace
}  // namespace sherwood::cli

int main(int argc, char** argv) { return sherwood::cli::Main(argc, argv); }
