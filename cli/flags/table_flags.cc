// Making, changing and reading tables.

#include "absl/strings/str_cat.h"
#include "cli/flags/flags.h"
#include "cli/table_commands.h"
#include "core/limits.h"
#include "core/settings.h"

namespace sherwood::cli {
namespace {

// A flag for each setting that some kind of optimizer or initializer has.
template <typename Choice>
void AddSettings(CLI::App& command, TableFlags& flags, const char* heading,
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
    const auto set = [&flags, name = name](const float& value) {
      flags.settings[name] = value;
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

void AddRetention(CLI::App& command, TableFlags& flags) {
  const auto add = [&](const char* flag, auto& value, const char* help) {
    command.add_option(flag, value, help)->group("Retention");
  };
  add("--min-count", flags.min_count,
      "A key gets a row once it has occurred this often; 1 is at once");
  add("--admit-probability", flags.admit_probability,
      "A key gets a row with this chance at each occurrence; 1 is at once");
  add("--ttl-seconds", flags.ttl_seconds,
      "A row expires this long after its last write, on the table's clock; 0 "
      "is never");
  add("--max-rows", flags.max_rows,
      "Past this many, rows are evicted; 0 is no limit");
  AddChoice(command, "--eviction", flags.eviction, kEvictionNames,
            "Which rows are evicted, at --max-rows (lru by default) or the "
            "servers' memory limit")
      ->group("Retention");
  add("--half-life-seconds", flags.half_life_seconds,
      "How fast lfu's counts decay; 3600 by default");
}

// Bound to the optional itself, CLI11 would set it when neither flag is given.
void AddSpill(CLI::App& command, TableFlags& flags) {
  const auto set = [&flags](int64_t sign) { flags.spill = sign > 0; };
  command
      .add_flag_function(
          "--spill,!--no-spill", set,
          "Keep the rows that do not fit in memory on the servers' disks")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

void AddShrinkFlags(CLI::App& command, ShrinkOptions& options) {
  command.add_option(
      "--max-age-seconds", options.max_age_seconds,
      "Remove rows last written longer ago, on the table's clock");
  command.add_option(
      "--min-count", options.min_count,
      "Remove rows whose keys have occurred less often in pushes, but not "
      "those that were only assigned or imported");
  command.add_flag("--dry-run", options.dry_run,
                   "Only say how many rows would be removed");
}

CLI::App& AddNewName(CLI::App& command, Arguments& arguments) {
  AddTableName(command, arguments)
      .add_option("new_name", arguments.new_name, "A name that no table has")
      ->required();
  return command;
}

void AddCopyCommand(Commands& commands) {
  const auto [copy, flags] = commands.Add(
      "copy", Copy,
      "Copy a table on the servers, with its settings unless flags change them",
      Commands::kPatient);
  AddTableSettings(AddNewName(copy, commands.arguments()), flags);
  for (CLI::Option* option : OwnOptions(copy)) option->default_str("");
  copy.get_option("--seed")->description("The seed of initial values");
}

}  // namespace

void AddTableSettings(CLI::App& command, TableFlags& flags) {
  const TableConfig defaults;
  command.add_option("--dim", flags.dim, "The number of weights in a row")
      ->check(CLI::Range(1U, kMaxDim));
  command
      .add_option("--optimizer", flags.optimizer,
                  "What the servers apply to pushed gradients")
      ->default_str(KindName(defaults.optimizer))
      ->check(IsKindOf<Optimizer>());
  command
      .add_option("--initializer", flags.initializer,
                  "What gives a row its first weights")
      ->default_str(KindName(defaults.initializer))
      ->check(IsKindOf<Initializer>());
  command.add_option(
      "--seed", flags.seed,
      "The seed of initial values; a hash of the name by default");
  AddChoice(command, "--layout", flags.layout, kLayoutNames,
            "How the servers lay out rows; it affects only speed and memory")
      ->default_str(ToString(defaults.layout));
  AddChoice(command, "--dtype", flags.dtype, kDtypeNames,
            "The type of the stored weights")
      ->default_str(ToString(defaults.dtype));
  AddSpill(command, flags);
  AddRetention(command, flags);
  AddSettings<Optimizer>(command, flags, "Optimizer settings", true);
  AddSettings<Initializer>(command, flags, "Initializer settings", true);
}

void AddTableCommands(Commands& commands) {
  Arguments& arguments = commands.arguments();
  commands.Add("tables", Tables, "List the tables, or show one in full")
      .add_option("table", arguments.table, "The table to show");

  const auto [create, create_flags] =
      commands.Add("create", Create,
                   "Create a table, unless it exists with the same settings");
  AddTableName(create, arguments);
  AddTableSettings(create, create_flags);
  create.get_option("--dim")->required();

  const auto [alter, alter_flags] = commands.Add(
      "alter", Alter,
      "Change a table's retention, spilling or optimizer settings");
  AddTableName(alter, arguments);
  AddSettings<Optimizer>(alter, alter_flags, "Optimizer settings", false);
  AddSpill(alter, alter_flags);
  AddRetention(alter, alter_flags);

  AddCopyCommand(commands);
  AddNewName(commands.Add("rename", Rename, "Give a table another name"),
             arguments);

  const auto [shrink, shrink_options] = commands.Add(
      "shrink", Shrink, "Remove old or rare rows, and return their memory",
      Commands::kPatient);
  AddTableName(shrink, arguments);
  AddShrinkFlags(AddYes(shrink, arguments), shrink_options);
  AddTableName(
      AddYes(commands.Add("drop", Drop, "Delete a table and all its rows"),
             arguments),
      arguments);

  const auto [get, get_options] = commands.Add(
      "get", Get, "Print rows, or the initial values of keys that have none");
  AddTableName(get, arguments);
  get.add_option("keys", get_options.keys,
                 "Integers: unsigned, negative or 0x hexadecimal")
      ->required();
  get.add_flag("--strings", get_options.strings, "Hash the keys as strings");
  AddChoice(get, "--wire-dtype", get_options.wire_dtype, kDtypeNames,
            "Show the rows as a client with this option sees them");
}

}  // namespace sherwood::cli
