// What the machine, and the process's control groups, allow it.

#pragma once

#include <cstddef>
#include <string>

namespace sherwood {

// What more this process could take, within the machine's memory and its
// control groups' limits. SIZE_MAX if the system does not say. `root` is the
// folder that has proc/ and sys/.
size_t FreeMemoryBytes(const std::string& root = "");

// The same, if nothing were in use.
size_t TotalMemoryBytes(const std::string& root = "");

// The cores that it may run on or, if that is fewer, its quota of CPU time
// rounded up.
unsigned UsableCores(const std::string& root = "");

// Raises the soft limit, which is usually 1,024, as far as it may.
void AllowManyOpenFiles();

inline constexpr size_t kLeastMemoryLimit = 128 << 20;

// For a server. The rest is the kernel's: sockets, page tables and the cache.
inline size_t DefaultMemoryLimit() { return TotalMemoryBytes() / 10 * 9; }

}  // namespace sherwood
