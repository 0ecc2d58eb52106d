// The cluster's state as it is stored, compressed with Zstandard.

#pragma once

#include <vector>

#include "storage/file/encoding.h"

#include "absl/status/statusor.h"

namespace sherwood {

// Given the encoded state from `before`, the result has only what has changed.
std::vector<std::byte> PackState(Bytes encoded, Bytes before = {});

// Fails with DATA_LOSS if `before` is not what it was packed with.
absl::StatusOr<std::vector<std::byte>> UnpackState(Bytes packed,
                                                   Bytes before = {});

}  // namespace sherwood
