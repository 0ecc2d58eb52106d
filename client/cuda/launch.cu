#include "client/cuda/launch.h"

#include <cuda_runtime.h>

namespace sherwood::cuda {

// How many blocks a multiprocessor must fit, which caps a kernel's registers.
constexpr int kResidentBlocks = 3;

template <typename K>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks)
    Run(const K kernel) {
  kernel(blockIdx.x, threadIdx.x);
}

cudaError_t LaunchOnDevice(const Kernel& kernel, uint32_t blocks,
                           cudaStream_t stream) {
  const auto launch = [&]<typename K>(K copy) {
    void* arguments[] = {&copy};
    return cudaLaunchKernel(Run<K>, blocks, kBlockThreads, arguments, 0,
                            stream);
  };
  return std::visit(launch, kernel);
}

}  // namespace sherwood::cuda
