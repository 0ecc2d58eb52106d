#pragma once

#include <cstdint>

namespace sherwood {

// Each may do all that those before it may.
enum class Role : uint8_t { kNone, kReader, kWriter };

}  // namespace sherwood
