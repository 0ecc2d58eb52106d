// What Sherwood's programs share in their use of CLI11. Only their files of
// flags include this.

#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "os/location.h"

namespace sherwood {

// Adds a flag that takes bytes, as in 8GiB.
inline CLI::Option* AddSize(CLI::App& app, const char* flag, size_t& bytes,
                            const char* help) {
  return app.add_option(flag, bytes, help)
      ->transform(CLI::AsSizeValue(true).description(""))
      ->type_name("SIZE")
      ->default_str("");
}

// Adds a flag whose value is one of `names`, which are in the order of the
// enum.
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

// Refuses a URL, which would be taken for a relative path and make a folder
// named "s3:". Path libraries turn its two slashes into one.
inline std::string RefuseUrl(const std::string& path) {
  const size_t colon = path.find(":/");
  const bool has_scheme =
      colon != std::string::npos && std::isalpha(path[0]) != 0 &&
      std::all_of(path.data(), path.data() + colon, [](unsigned char c) {
        return std::isalnum(c) != 0 || c == '+' || c == '-' || c == '.';
      });
  return has_scheme ? path +
                          " is a URL, and this takes only local paths: "
                          "mount the storage, and give its folder"
                    : "";
}

// Adds a flag or an argument that names a local file or folder.
inline CLI::Option* AddPath(CLI::App& app, const char* name, std::string& path,
                            const char* help) {
  return app.add_option(name, path, help)->check(RefuseUrl, "");
}

// Adds a flag or an argument that names a checkpoint or a folder of them, which
// may also be on S3.
inline CLI::Option* AddLocation(CLI::App& app, const char* name,
                                std::string& location, const char* help) {
  const auto check = [](const std::string& text) -> std::string {
    if (IsOnS3(text) || RefuseUrl(text).empty()) return "";
    return text +
           " is a URL, and checkpoints are kept in a local folder or at "
           "s3://BUCKET/PREFIX";
  };
  return app.add_option(name, location, help)->check(check, "");
}

inline CLI::Option* AddCheckpointDir(CLI::App& app, std::string& path,
                                     bool& on_demand, const char* help) {
  CLI::Option* option =
      AddLocation(app, "--checkpoint-dir", path, help)->type_name("DIR");
  app.add_flag("--checkpoint-dir-on-demand", on_demand,
               "Make --checkpoint-dir at the first save, and not at the start")
      ->needs(option);
  return option;
}

// Adds the flags of scheduled checkpoints. Call it after AddCheckpointDir.
inline void AddSchedule(CLI::App& app, uint32_t& seconds, uint32_t& kept) {
  CLI::Option* every =
      app.add_option("--checkpoint-seconds", seconds,
                     "Save every table this often; all shards need the same")
          ->check(CLI::Range(1U, 86400U * 30).description(""))
          ->default_str("")
          ->needs("--checkpoint-dir");
  app.add_option("--keep-checkpoints", kept,
                 "How many scheduled checkpoints to keep")
      ->check(CLI::Range(1U, 100'000U).description(""))
      ->capture_default_str()
      ->needs(every);
}

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

// CLI11 would read 010 as octal, -1 as a size, and too many digits as the
// largest number. Returns an error, or nothing.
inline std::string ReadAsDecimal(std::string& text) {
  uint64_t number = 0;
  const auto [rest, error] =
      std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc())
    return text + " is not a whole number from 0 to 2^64 - 1";
  if (*rest == '.') return text + " is not a whole number";
  if (*rest == 'x' || *rest == 'X') return text + " is not in decimal";
  text = std::to_string(number) + rest;
  return "";
}

// Returns a command's flags without the program's, which newer versions of
// CLI11 list with them.
inline std::vector<CLI::Option*> OwnOptions(CLI::App& command) {
  std::vector<CLI::Option*> options = command.get_options();
  if (CLI::App* parent = command.get_parent()) {
    for (CLI::Option* shared : parent->get_options())
      std::erase(options, shared);
  }
  return options;
}

inline void FinishOptions(CLI::App& app) {
  for (CLI::Option* option : OwnOptions(app)) {
    if (option == app.get_help_ptr() || option->get_lnames().empty()) continue;
    std::string name = "SHERWOOD_" + option->get_lnames().front();
    std::ranges::transform(name, name.begin(), [](unsigned char c) {
      return c == '-' ? '_' : std::toupper(c);
    });
    if (option->get_envname().empty()) option->envname(name);
    const std::string type = option->get_type_name();
    if (type.starts_with("UINT") || type.starts_with("INT") ||
        type.starts_with("SIZE"))
      option->transform(CLI::Validator(ReadAsDecimal, ""));
  }
  for (CLI::App* command : app.get_subcommands({})) FinishOptions(*command);
}

// Gives every flag a SHERWOOD_* variable and a key in a config file. Call it
// once the flags have been added.
inline void AddVariablesAndConfigFile(CLI::App& app) {
  // CLI11 reads the file before the variables, too early for this one.
  const char* path = std::getenv("SHERWOOD_CONFIG");
  const bool named = path != nullptr && *path != '\0';
  app.set_config("--config", named ? path : "",
                 "A TOML or INI file of flags, as in 'name = value'", named);
  app.allow_config_extras(CLI::config_extras_mode::error);
  FinishOptions(app);
  app.set_version_flag("--version", SHERWOOD_VERSION);
}

// CLI11 2.4 and later pass over a variable whose value fails its flag's check,
// and the flag then has its default. This gives them that value again.
inline void RefuseIgnoredVariables(CLI::App& app) {
  for (CLI::Option* option : OwnOptions(app)) {
    const std::string& name = option->get_envname();
    const char* value = std::getenv(name.c_str());
    if (value == nullptr || *value == '\0' || option->count() > 0 ||
        option == app.get_config_ptr())
      continue;
    option->add_result(value)->run_callback();
    throw CLI::ValidationError(name + " is set, and could not be used");
  }
  for (CLI::App* command : app.get_subcommands())
    RefuseIgnoredVariables(*command);
}

// Returns an exit code if the program should stop, having said why. `complete`
// is called once every flag has been read, and may throw a CLI::ParseError.
inline std::optional<int> Parse(
    CLI::App& app, int argc, char** argv,
    const std::function<void()>& complete = [] {}) {
  try {
    app.parse(argc, argv);
    RefuseIgnoredVariables(app);
    complete();
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }
}

}  // namespace sherwood
