#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace sherwood {

// Reads of files that were opened with O_DIRECT, hundreds in flight. They use
// the kernel's older AIO, since Docker's default profile blocks io_uring.

struct DirectRead {
  int descriptor;
  uint32_t alignment;  // The file's. `offset` and `out` need none.
  uint64_t offset;
  std::span<std::byte> out;  // Up to ReadOrder::kMostBytes.
  // An errno: ENODATA if the file is too short, or ETIMEDOUT for a hung disk.
  int error = 0;
};

// Returns false if the system has no AIO, or none left.
bool CanReadDirectly();

uint32_t DirectAlignmentOf(int descriptor);

// Does the reads, and sets each one's error. It touches no `out` after it has
// returned, even if the disk hangs. Thread-safe.
void ReadDirectly(std::span<DirectRead> reads);

}  // namespace sherwood
