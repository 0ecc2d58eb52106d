#pragma once

#include <cstdint>

namespace sherwood {

// What a caller may do. Each role includes those before it.
enum class Role : uint8_t { kNone, kReader, kWriter };

}  // namespace sherwood
