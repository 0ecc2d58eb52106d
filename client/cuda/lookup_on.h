#pragma once

#include <memory>

#include "client/cuda/backend.h"
#include "sherwood/cuda/lookup.h"

namespace sherwood::cuda {

// A lookup on any backend, which is how the tests run one without a GPU.
Lookup LookupOn(const Client& client, std::unique_ptr<Backend> backend);

}  // namespace sherwood::cuda
