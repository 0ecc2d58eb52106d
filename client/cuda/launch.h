#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "client/cuda/backend.h"

namespace sherwood::cuda {

cudaError_t LaunchOnDevice(const Kernel& kernel, uint32_t blocks,
                           cudaStream_t stream);

}  // namespace sherwood::cuda
