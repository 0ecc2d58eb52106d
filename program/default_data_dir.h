#pragma once

#include <cstdint>
#include <string>

namespace sherwood {

// Where a server keeps its rows unless it is told otherwise. It is relative to
// the working directory.
inline std::string DefaultDataDir(uint16_t port) {
  return "sherwood-" + std::to_string(port);
}

}  // namespace sherwood
