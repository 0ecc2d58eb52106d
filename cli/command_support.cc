#include "cli/command_support.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "absl/strings/ascii.h"

namespace sherwood::cli {

ClientOptions OptionsOf(const Arguments& arguments) {
  return {.timeout = std::chrono::milliseconds(std::llround(
              arguments.timeout_s.value_or(kDefaultTimeoutSeconds) * 1000)),
          .accept_data_loss = arguments.accept_data_loss,
          .credentials = arguments.credentials};
}

absl::StatusOr<Client> Connect(const Arguments& arguments) {
  return Client::Connect(arguments.servers, OptionsOf(arguments));
}

std::string ToText(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true,
                   Json::error_handler_t::replace) +
         "\n";
}

void Print(const Arguments& arguments, const Json& json,
           const std::string& text) {
  std::cout << (arguments.json ? ToText(json, 2) : text) << std::flush;
}

bool AsksFirst(const Arguments& arguments) {
  return !arguments.yes && isatty(STDIN_FILENO) != 0 &&
         isatty(STDERR_FILENO) != 0;
}

absl::Status Ask(const std::string& what_will_happen) {
  std::cerr << what_will_happen << "Go on? [y/N] ";
  std::string answer;
  std::getline(std::cin, answer);
  answer = absl::AsciiStrToLower(absl::StripAsciiWhitespace(answer));
  return answer == "y" || answer == "yes"
             ? absl::OkStatus()
             : absl::CancelledError("nothing has changed");
}

}  // namespace sherwood::cli
