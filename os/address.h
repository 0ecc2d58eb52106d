#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "base/status.h"

namespace sherwood {

struct Address {
  std::string host;  // With no brackets.
  uint16_t port;
};

// Reads "HOST:PORT" or "[IPV6]:PORT".
inline absl::StatusOr<Address> ParseAddress(const std::string& text) {
  const size_t colon = text.rfind(':');
  std::string host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  uint32_t port = 0;
  if (colon == std::string::npos || host.empty() ||
      host.find_first_of(bracketed ? "/ ," : ":/ ,") != std::string::npos ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) || port > UINT16_MAX) {
    return Invalid("'", absl::CHexEscape(text),
                   "' is not an address: write HOST:PORT, as in 127.0.0.1:7440 "
                   "or [::1]:7440");
  }
  return Address{host, static_cast<uint16_t>(port)};
}

}  // namespace sherwood
