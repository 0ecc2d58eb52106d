#pragma once

#include <cstdint>
#include <string_view>

namespace sherwood {

// A key is any 64-bit value, and none is reserved. A signed key has the same
// bits.
using Key = uint64_t;

// Returns the key of a string, which is its XXH3-64 hash with seed 0.
Key KeyOf(std::string_view text);

}  // namespace sherwood
