#pragma once

#include <cstdint>
#include <string_view>

namespace sherwood {

// Any 64-bit value; none is reserved. A signed key is the same bits.
using Key = uint64_t;

// The key of a string: its XXH3-64 hash, with seed 0.
Key KeyOf(std::string_view text);

}  // namespace sherwood
