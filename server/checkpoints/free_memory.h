#pragma once

#include <cstddef>
#include <string>

namespace sherwood {

// What more this process could take, within the machine's memory and its
// control groups' limits. SIZE_MAX if the system does not say. `root` is the
// folder that has proc/ and sys/.
size_t FreeMemoryBytes(const std::string& root = "");

}  // namespace sherwood
