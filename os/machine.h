// The memory and cores that the machine and its control groups allow this
// process.

#pragma once

#include <cstddef>
#include <string>

namespace sherwood {

// Returns how much more this process could take, within the machine's memory
// and its control groups' limits. That is SIZE_MAX if the system does not say.
// `root` is the folder that has proc/ and sys/.
size_t FreeMemoryBytes(const std::string& root = "");

// Returns what FreeMemoryBytes would if no memory were in use.
size_t TotalMemoryBytes(const std::string& root = "");

// Returns how many cores the process may run on or, if that is fewer, its quota
// of CPU time rounded up.
unsigned UsableCores(const std::string& root = "");

// Raises the soft limit on open files, which is usually 1,024, as far as it
// may.
void AllowManyOpenFiles();

inline constexpr size_t kLeastMemoryLimit = 128 << 20;

// Returns a server's default limit. The rest is the kernel's: sockets, page
// tables and the cache.
inline size_t DefaultMemoryLimit() { return TotalMemoryBytes() / 10 * 9; }

}  // namespace sherwood
