// The sherwood command's flags and exit codes.

#include <iostream>
#include <map>
#include <span>

#include "absl/strings/str_cat.h"
#include "cli/commands.h"
#include "core/command_line.h"
#include "core/printable.h"
#include "core/settings.h"

namespace sherwood::cli {
namespace {

constexpr int kExitUnreachable = 3;
constexpr int kExitNotFound = 4;
constexpr int kExitRefused = 5;

// These wait for disks, and giving up would waste their work.
constexpr std::array kPatientCommands = {Save,   Restore, DeleteCheckpoint,
                                         Import, Export,  Shrink};
constexpr double kPatientTimeoutSeconds = 60;

int ExitCodeFor(const absl::Status& status) {
  if (status.ok()) return 0;
  if (absl::IsInvalidArgument(status)) return kExitUsage;
  if (absl::IsDeadlineExceeded(status)) return kExitUnreachable;
  if (absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status))
    return kExitRefused;
  return absl::IsNotFound(status) ? kExitNotFound : kExitFailure;
}

// A flag for each setting that some kind of optimizer or initializer has.
template <typename Choice>
void AddSettings(CLI::App& command, Arguments& arguments, const char* heading,
                 bool with_defaults) {
  std::map<std::string, std::string> help;
  for (const char* kind : KindNames(Choice())) {
    Choice choice = KindNamed<Choice>(kind).value_or(Choice());
    for (const Setting& setting : SettingsOf(choice)) {
      std::string& text = help[setting.name];
      absl::StrAppend(
          &text, text.empty() ? "For " : ", ", kind,
          with_defaults ? " (" + ToString(*setting.value) + ")" : "");
    }
  }
  for (const auto& [name, text] : help) {
    const auto set = [&arguments, name = name](const float& value) {
      arguments.settings[name] = value;
    };
    command.add_option_function<float>(FlagFor(name), set, text)
        ->group(heading);
  }
}

template <typename Choice>
CLI::Validator IsKindOf() {
  const auto names = KindNames(Choice());
  return CLI::IsMember(std::vector<std::string>(names.begin(), names.end()));
}

// A flag whose value is one of `names`, which are in the order of the enum.
template <typename Enum>
CLI::Option* AddChoice(CLI::App& command, const char* flag,
                       std::optional<Enum>& choice,
                       std::span<const char* const> names, const char* help) {
  const std::vector<std::string> all(names.begin(), names.end());
  const auto set = [&choice, all](const std::string& name) {
    choice = static_cast<Enum>(std::ranges::find(all, name) - all.begin());
  };
  return command.add_option_function<std::string>(flag, set, help)
      ->check(CLI::IsMember(all));
}

void AddRetention(CLI::App& command, Arguments& arguments) {
  const auto add = [&](const char* flag, auto& value, const char* help) {
    command.add_option(flag, value, help)->group("Retention");
  };
  add("--min-count", arguments.min_count,
      "A key gets a row once it has occurred this often; 1 is at once");
  add("--admit-probability", arguments.admit_probability,
      "Or with this chance for each occurrence; 1 is at once");
  add("--ttl-seconds", arguments.ttl_seconds,
      "A row goes when the table has been written this long without it; 0 is "
      "never");
  add("--max-rows", arguments.max_rows,
      "Past this many, rows are evicted; 0 is no limit");
  AddChoice(command, "--eviction", arguments.eviction, kEvictionNames,
            "Which rows go, at --max-rows (lru by default) or the servers' "
            "memory limit")
      ->group("Retention");
  add("--half-life-seconds", arguments.half_life_seconds,
      "Of lfu's counts; 3600 by default");
}

CLI::App& AddYes(CLI::App& command, Arguments& arguments) {
  command.add_flag("-y,--yes", arguments.yes,
                   "Do not ask first, on a terminal");
  return command;
}

void AddShrinkFlags(CLI::App& command, Arguments& arguments) {
  command.add_option(
      "--max-age-seconds", arguments.shrink.max_age_seconds,
      "Remove rows last written longer ago, on the table's clock");
  command.add_option("--min-count", arguments.shrink.min_count,
                     "Remove rows whose keys have occurred less often in "
                     "pushes, but not those "
                     "that were only assigned or imported");
  command.add_flag("--dry-run", arguments.shrink.dry_run,
                   "Only say how many rows would go");
}

void AddTableSettings(CLI::App& command, Arguments& arguments) {
  const TableConfig defaults;
  command.add_option("--dim", arguments.dim, "Floats in a row")
      ->check(CLI::Range(1U, kMaxDim));
  command.add_option("--optimizer", arguments.optimizer)
      ->default_str(KindName(defaults.optimizer))
      ->check(IsKindOf<Optimizer>());
  command.add_option("--initializer", arguments.initializer)
      ->default_str(KindName(defaults.initializer))
      ->check(IsKindOf<Initializer>());
  command.add_option("--seed", arguments.seed,
                     "For initial values; a hash of the name by default");
  AddChoice(command, "--layout", arguments.layout,
            std::array{ToString(Layout::kAuto), ToString(Layout::kPacked)}, "")
      ->default_str(ToString(defaults.layout));
  AddChoice(command, "--dtype", arguments.dtype, kDtypeNames,
            "Of the stored weights")
      ->default_str(ToString(defaults.dtype));
  AddRetention(command, arguments);
  AddSettings<Optimizer>(command, arguments, "Optimizer settings", true);
  AddSettings<Initializer>(command, arguments, "Initializer settings", true);
}

void AddKeysFile(CLI::App& command, Arguments& arguments) {
  AddPath(command, "--keys", arguments.file.keys_path,
          "For npy, the file of keys; NAME.keys.npy for NAME.npy by default");
}

void AddSalvageFlags(CLI::App& command, Arguments& arguments) {
  AddPath(command, "path", arguments.checkpoint,
          "The new checkpoint's folder, as in saves/rescued")
      ->required();
  command
      .add_option("data-dirs", arguments.data_dirs,
                  "Those of all the servers, which must be stopped")
      ->required();
  command.add_flag("--partial", arguments.partial,
                   "Go on even if some servers' directories are missing");
}

void AddImportFlags(CLI::App& command, Arguments& arguments) {
  AddPath(command, "file", arguments.file.path,
          "A file, gzipped or not, or a Paddle table's folder")
      ->required();
  AddChoice(command, "--format", arguments.file.format, formats::kFormatNames,
            "Detected by default; fastText's .vec is word2vec");
  AddKeysFile(command, arguments);
  AddChoice(command, "--key-type", arguments.key_type, formats::kKeyTypeNames,
            "Strings are hashed; by default, integer if every key is one");
  AddChoice(command, "--paddle-rule", arguments.paddle_rule,
            formats::kPaddleRuleNames,
            "The update rule, which Paddle 2.3 and later need, with --dim");
  AddTableSettings(command, arguments);
  command.footer(
      "The whole file is checked before anything is changed. A new table takes "
      "its\n"
      "width from the file and its settings from the flags; for one that "
      "exists, the\n"
      "flags must be true of it.\n" +
      command.get_footer());
}

void AddExportFlags(CLI::App& command, Arguments& arguments) {
  AddPath(command, "file", arguments.file.path,
          "Replaced if it exists, and gzipped if it ends in .gz")
      ->required();
  AddChoice(command, "--format", arguments.file.format,
            std::span(formats::kFormatNames).first(formats::kWritableFormats),
            "By default from the name: .npy, .csv, .tsv, or .vec or .txt for "
            "word2vec");
  AddKeysFile(command, arguments);
  AddPath(command, "--from-checkpoint", arguments.checkpoint,
          "Read this checkpoint's folder, with no server")
      ->type_name("DIR");
}

void AddTables(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--tables", arguments.tables,
                  "Only these, separated by commas")
      ->delimiter(',')
      ->allow_extra_args(false);
}

void AddSaveFlags(CLI::App& command, Arguments& arguments) {
  AddTables(command, arguments);
  command.add_flag("--incremental", arguments.incremental,
                   "Only what has changed since the last save");
  command.add_flag("--overwrite", arguments.overwrite,
                   "Replace a checkpoint of that name, once this one is whole");
  command
      .add_option("--metadata", arguments.metadata,
                  "To keep with it, as in step=100; may be repeated")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
}

void AddRestoreFlags(CLI::App& command, Arguments& arguments) {
  AddTables(command, arguments);
  command.add_flag("--weights-only", arguments.weights_only,
                   "Leave optimizer state out, for serving");
  command.add_flag("--live", arguments.live,
                   "Update tables that exist row by row, while pulls go on");
}

void AddUpFlags(CLI::App& command, Arguments& arguments) {
  command.add_option("--shards", arguments.shards, "How many servers")
      ->capture_default_str()
      ->check(CLI::Range(1U, 256U));
  command
      .add_option("--port", arguments.port,
                  "The first server's port; 0 picks free ones")
      ->capture_default_str();
  command.add_option("--slots", arguments.slots, "A power of two")
      ->capture_default_str();
  AddSize(command, "--memory-limit", arguments.memory_limit_bytes,
          "For each server; by default they share what one would take");
  AddPath(
      command, "--data-dir", arguments.data_dir,
      "Keeps the tables, in a folder for each shard; by default each server "
      "has ./sherwood-PORT, or none with --port 0")
      ->type_name("DIR");
  command.add_flag("--in-memory", arguments.in_memory,
                   "Keep no files, and lose the tables when the cluster stops");
  command
      .add_option("--durability", arguments.durability,
                  "As for sherwood-server")
      ->default_str("log")
      ->check(CLI::IsMember({"checkpoint", "log", "fsync"}));
  CLI::Option* checkpoint_dir = AddCheckpointDir(
      command, arguments.checkpoint_dir, arguments.checkpoint_dir_on_demand,
      "Where checkpoints go");
  command
      .add_flag("--temporary-checkpoints", arguments.temporary_checkpoints,
                "Keep them in a folder that goes when the cluster stops")
      ->excludes(checkpoint_dir);
  command.add_flag(
      "--until-input-ends", arguments.until_input_ends,
      "Stop when standard input ends, as a pipe from a dead program does");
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
      "For servers with a --client-ca");
  add("--client-key", credentials.client_key, "Its private key");
  add("--token-file", credentials.token_file, "Holds a bearer token");
}

void AddStatusFlags(CLI::App& command, Arguments& arguments) {
  CLI::Option* watch =
      command.add_flag("--watch", arguments.watch,
                       "Show rates, memory and balance until Ctrl-C");
  command
      .add_option("--interval", arguments.interval_s, "Seconds between looks")
      ->capture_default_str()
      ->check(CLI::Range(0.1, 3600.0).description(""))
      ->needs(watch);
  command
      .add_flag(
          "--compare", arguments.compare,
          "In an elastic cluster, check that each slot's copies are alike")
      ->excludes(watch);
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
                 "Every shard's HOST:PORT, separated by commas; or any of an "
                 "elastic cluster's")
      ->capture_default_str();
  app.add_option("--timeout", arguments.timeout_s,
                 "Seconds to wait for a server: 5 by default, or 60 for "
                 "commands that wait for disks")
      ->check(CLI::Range(0.001, 86400.0).description(""));
  app.add_flag("--json", arguments.json, "Print JSON");
  app.add_flag("--accept-data-loss", arguments.accept_data_loss,
               "Make the table again, empty, on servers that have lost it");

  AddCredentials(app, arguments.credentials);

  absl::Status (*chosen)(const Arguments&) = nullptr;
  const auto add = [&](const char* name, auto* run,
                       const char* description) -> CLI::App& {
    return *app.add_subcommand(name, description)
                ->callback([&chosen, run] { chosen = run; })
                ->footer(
                    "'sherwood --help' has the flags that all commands take.");
  };
  const auto add_table = [&](CLI::App& command) {
    command.add_option("table", arguments.table, "The table's name")
        ->required();
  };

  AddUpFlags(add("up", Up, "Run a local cluster until Ctrl-C"), arguments);

  AddStatusFlags(
      add("status", Status, "Show each server's state, rows and memory"),
      arguments);
  add("ping", Ping,
      "Wait until the servers answer; they may be part of a cluster");
  add("drain", Drain,
      "Move a server's slots to the rest of its elastic cluster")
      .add_option("server", arguments.server,
                  "Its HOST:PORT, as status shows it")
      ->required();
  add("abandon", Abandon,
      "Stop waiting for a server of an elastic cluster that is gone for good")
      .add_option("server", arguments.server,
                  "Its HOST:PORT, as status shows it")
      ->required();
  add("groups", Groups, "List the synchronous groups, and who they wait for");
  add("tables", Tables, "List the tables, or show one in full")
      .add_option("table", arguments.table, "The table to show");

  CLI::App& create =
      add("create", Create,
          "Create a table, unless it exists with the same settings");
  add_table(create);
  AddTableSettings(create, arguments);
  create.get_option("--dim")->required();

  CLI::App& alter =
      add("alter", Alter,
          "Change a table's retention, or its optimizer's settings");
  add_table(alter);
  AddSettings<Optimizer>(alter, arguments, "Optimizer settings", false);

  AddRetention(alter, arguments);
  CLI::App& shrink =
      add("shrink", Shrink, "Remove old or rare rows, and return their memory");
  add_table(shrink);
  AddShrinkFlags(AddYes(shrink, arguments), arguments);
  add_table(
      AddYes(add("drop", Drop, "Delete a table and all its rows"), arguments));

  CLI::App& get = add(
      "get", Get, "Print rows, or the initial values of keys that have none");
  add_table(get);
  get.add_option("keys", arguments.keys,
                 "Integers: unsigned, negative or 0x hexadecimal")
      ->required();
  get.add_flag("--strings", arguments.strings, "Hash the keys as strings");
  AddChoice(get, "--wire-dtype", arguments.wire_dtype, kDtypeNames,
            "Show the rows as a client with this option sees them");

  const auto named = [&](CLI::App& command) -> CLI::App& {
    command.add_option("name", arguments.checkpoint, "The checkpoint's name")
        ->required();
    return command;
  };
  AddSaveFlags(
      named(add("save", Save, "Save a checkpoint, while training goes on")),
      arguments);
  AddRestoreFlags(AddYes(named(add("restore", Restore,
                                   "Replace tables with a checkpoint's")),
                         arguments),
                  arguments);
  add("checkpoints", Checkpoints, "List the checkpoints, or show one in full")
      .add_option("name", arguments.checkpoint, "The checkpoint to show");
  named(add("delete-checkpoint", DeleteCheckpoint,
            "Delete a checkpoint, unless an increment needs it"));
  AddPath(add("verify", Verify,
              "Check every byte of a checkpoint and its bases, with no server"),
          "path", arguments.checkpoint, "The checkpoint's folder")
      ->required();
  AddSalvageFlags(
      add("salvage", Salvage,
          "Make a checkpoint from an elastic cluster's data directories, with "
          "no server and no etcd"),
      arguments);

  CLI::App& importer = add(
      "import", Import, "Load rows from a file, creating the table if needed");
  add_table(importer);
  AddImportFlags(importer, arguments);

  CLI::App& exporter =
      add("export", Export, "Write a table's keys and weights to a file");
  add_table(exporter);
  AddExportFlags(exporter, arguments);

  AddVariablesAndConfigFile(app);
  if (const std::optional<int> exit_code = Parse(app, argc, argv))
    return *exit_code;
  if (chosen == nullptr) {
    std::cerr << app.help();
    return kExitUsage;
  }
  if (app.count("--timeout") == 0 &&
      std::ranges::count(kPatientCommands, chosen) > 0)
    arguments.timeout_s = kPatientTimeoutSeconds;
  // A server that is down must not slow the view of the others.
  if (app.count("--timeout") == 0 && arguments.watch)
    arguments.timeout_s =
        std::clamp(arguments.interval_s, 1.0, arguments.timeout_s);
  // gRPC would print its own account of each failed handshake.
  if (chosen != Up) setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);
  const absl::Status status = chosen(arguments);
  if (!status.ok())
    std::cerr << "sherwood: " << Printable(std::string(status.message()))
              << "\n";
  return ExitCodeFor(status);
}

}  // namespace
}  // namespace sherwood::cli

int main(int argc, char** argv) { return sherwood::cli::Main(argc, argv); }
