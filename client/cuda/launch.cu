#include "client/cuda/launch.h"

#include <cuda_runtime.h>

#ifndef TUNE_MINBLOCKS
#define TUNE_MINBLOCKS 1
#endif

namespace sherwood::cuda {

template <typename K>
__global__ void __launch_bounds__(kBlockThreads, TUNE_MINBLOCKS) Run(const K kernel) {
  kernel(blockIdx.x, threadIdx.x);
}

cudaError_t LaunchOnDevice(const Kernel& kernel, uint32_t blocks, cudaStream_t stream) {
  const auto launch = [&]<typename K>(K copy) {
    void* arguments[] = {&copy};
    return cudaLaunchKernel(Run<K>, blocks, kBlockThreads, arguments, 0, stream);
  };
  return std::visit(launch, kernel);
}

}  // namespace sherwood::cuda
