// What the files of commands share.

#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/commands.h"
#include "core/settings.h"
#include "sherwood/client.h"

namespace sherwood::cli {

using Json = nlohmann::ordered_json;

ClientOptions OptionsOf(const Arguments& arguments);
absl::StatusOr<Client> Connect(const Arguments& arguments);

// ASCII, with a newline at the end. An indent of -1 makes it one line.
std::string ToText(const Json& json, int indent);

// Prints one or the other, as --json says.
void Print(const Arguments& arguments, const Json& json,
           const std::string& text);

// Whether a command that removes rows asks first: on a terminal, unless --yes.
bool AsksFirst(const Arguments& arguments);
// Says what will happen, and is CANCELLED unless the answer is yes.
absl::Status Ask(const std::string& what_will_happen);

// Sets what the flags give, and refuses a flag that fits none of `settings`.
absl::Status ApplySettings(const Arguments& arguments,
                           const std::vector<Setting>& settings,
                           const std::string& owner);

// `retention`, changed by the flags that were given, and checked.
absl::StatusOr<Retention> WithFlags(const Arguments& arguments,
                                    Retention retention);

// `config`, changed by those of create's flags that were given, and checked.
absl::StatusOr<TableConfig> WithFlags(const Arguments& arguments,
                                      TableConfig config);

}  // namespace sherwood::cli
