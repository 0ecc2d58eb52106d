// Decodes the metadata of a row in a checkpoint.

#pragma once

#include <cstring>

#include "storage/checkpoint/checkpoint.h"

namespace sherwood::cli {

inline RowMetadata SavedMetadata(const std::byte* row) {
  RowMetadata metadata;
  std::memcpy(&metadata, row, sizeof(metadata));
  return metadata;
}

// Returns the seconds from a row's last write to the save. Each server saved
// its part by a clock of its own.
inline float SavedAge(const Manifest& manifest, const Manifest::Table& table,
                      Key key, const std::byte* row) {
  const uint32_t part = manifest.owners[SlotOf(key, manifest.slots())];
  return SecondsOf(SavedMetadata(row).AgeAt(table.clocks[part].ticks));
}

}  // namespace sherwood::cli
