#pragma once

#include <cstdint>
#include <span>

#include "sherwood/key.h"
#include "sherwood/table_config.h"

namespace sherwood {

// A row's initial value: a function of seed, key and column alone, with the
// same bits on every CPU. Users' models depend on it, so it never changes.
void Initialize(const Initializer& initializer, uint64_t seed, Key key,
                std::span<float> weights);

}  // namespace sherwood
