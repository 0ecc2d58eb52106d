// What comes before the array in a .npy file: a magic string, a version, a
// length, and a Python dictionary.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cli/formats/input_file.h"

namespace sherwood::formats {

inline constexpr absl::string_view kNpyMagic = "\x93NUMPY";

struct NpyHeader {
  // Leaves `file` at the start of the array.
  static absl::StatusOr<NpyHeader> Read(InputFile& file);

  // Encodes the header in version 1. It is 128 bytes for any shape of up to two
  // dimensions.
  std::string Encode() const;

  std::string type;  // As in "<f4": byte order, kind and size.
  bool fortran_order = false;
  std::vector<uint64_t> shape;
};

// Formats a shape as Python does: "(3,)" or "(3, 16)".
std::string ShapeToString(const std::vector<uint64_t>& shape);

}  // namespace sherwood::formats
