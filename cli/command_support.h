// What the files of commands share.

#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/arguments.h"
#include "core/settings.h"
#include "sherwood/client.h"

namespace sherwood::cli {

using Json = nlohmann::ordered_json;

ClientOptions OptionsOf(const Arguments& arguments);
absl::StatusOr<Client> Connect(const Arguments& arguments);

// Returns JSON as ASCII, with a newline at the end. An indent of -1 makes it
// one line.
std::string ToText(const Json& json, int indent);

// Prints the JSON or the text, as --json says.
void Print(const Arguments& arguments, const Json& json,
           const std::string& text);

// Returns whether a command that removes rows asks first: on a terminal, unless
// --yes.
bool AsksFirst(const Arguments& arguments);
// Says what will happen, and fails with CANCELLED unless the answer is yes.
absl::Status Ask(const std::string& what_will_happen);

}  // namespace sherwood::cli
