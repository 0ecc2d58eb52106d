// Takes the place of the CUDA backend, so that the Python package's path for
// CUDA tensors can run on CPU ones.

#include "tests/cuda/host_backend.h"

namespace sherwood::cuda {

std::variant<std::unique_ptr<Backend>, Error> OpenCudaBackend(
    Allocator allocator) {
  auto backend = std::make_unique<HostBackend>(1, std::move(allocator));
  backend->eager = true;  // PyTorch's CPU operations wait for no stream.
  return backend;
}

}  // namespace sherwood::cuda
