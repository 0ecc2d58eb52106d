#include <cuda_runtime.h>

#include <array>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <string>
#include <utility>
#include <vector>

#include "client/cuda/backend.h"
#include "client/cuda/buffer.h"
#include "client/cuda/launch.h"

namespace sherwood::cuda {
namespace {

Error ErrorFor(cudaError_t code, const char* action) {
  // Or the caller's next cudaGetLastError would be blamed for our failure.
  cudaGetLastError();
  const std::string cause =
      std::string(cudaGetErrorName(code)) + ": " + cudaGetErrorString(code);
  switch (code) {
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
      return {Error::kNoDevice,
              "the NVIDIA driver is missing or too old (" + cause + ")"};
    case cudaErrorNoDevice:
      return {Error::kNoDevice, "there is no GPU (" + cause + ")"};
    default:
      return {code == cudaErrorMemoryAllocation ? Error::kOutOfMemory
                                                : Error::kDeviceFault,
              std::string("CUDA failed to ") + action + " (" + cause + ")"};
  }
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(int device, Allocator allocator)
      : device_(device), allocator_(std::move(allocator)) {
    // A thread that waits for one sleeps, and leaves its core to the trainer.
    constexpr int kFlags = cudaEventDisableTiming | cudaEventBlockingSync;
    for (cudaEvent_t& event : events_) {
      Try("create an event",
          [&] { return cudaEventCreateWithFlags(&event, kFlags); });
    }
  }

  ~CudaBackend() override {
    EnterDevice();
    // The caller's kernels may be using the gradients.
    cudaDeviceSynchronize();
    for (void* memory : device_memory_) {
      if (allocator_.free) {
        allocator_.free(memory);
      } else {
        cudaFree(memory);
      }
    }
    for (void* memory : pinned_memory_) cudaFreeHost(memory);
    for (cudaEvent_t event : events_) {
      if (event != nullptr) cudaEventDestroy(event);
    }
    LeaveDevice();
  }

  void AdoptThread() override { cudaSetDevice(device_); }

  MaybeError CheckStream(Stream stream) override {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    EnterDevice();
    Try("use the stream",
        [&] { return cudaStreamIsCapturing(stream, &capture); });
    LeaveDevice();
    if (capture == cudaStreamCaptureStatusNone) return TakeError();
    return Error{Error::kBadInput,
                 "a lookup waits for servers, so it cannot be captured in a "
                 "CUDA graph: capture only what uses its outputs"};
  }

  void Begin(Stream stream) override {
    stream_ = stream;
    EnterDevice();
    Try("use the stream",
        [&] { return cudaStreamWaitEvent(stream_, end_event()); });
  }

  MaybeError End() override {
    // Recorded after a failure too: some of the work may have been queued.
    const cudaError_t code = cudaEventRecord(end_event(), stream_);
    Try("record an event", [&] { return code; });
    LeaveDevice();
    return TakeError();
  }

  MaybeError TakeError() override { return std::exchange(error_, {}); }

  MaybeError Await(Marker marker) override {
    Try("run the stream's work",
        [&] { return cudaEventSynchronize(events_[marker]); });
    return TakeError();
  }

  void* AllocatePinned(size_t bytes) override {
    void* memory = nullptr;
    EnterDevice();
    if (Try("pin host memory", [&] { return cudaMallocHost(&memory, bytes); }))
      pinned_memory_.push_back(memory);
    LeaveDevice();
    return error_ ? nullptr : memory;
  }

  void* Reallocate(void* old, size_t bytes) override {
    if (old != nullptr && Try("free device memory", [&] { return Free(old); }))
      std::erase(device_memory_, old);
    void* memory = nullptr;
    if (!Try("allocate device memory", [&] { return Allocate(memory, bytes); }))
      return nullptr;
    device_memory_.push_back(memory);
    return memory;
  }

  void Mark(Marker marker) override {
    Try("record an event",
        [&] { return cudaEventRecord(events_[marker], stream_); });
  }

  void Copy(void* to, const void* from, size_t bytes) override {
    if (bytes == 0) return;
    Try("copy", [&] {
      return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_);
    });
  }

  void Launch(const Kernel& kernel, uint32_t blocks) override {
    if (blocks == 0) return;
    Try("launch a kernel",
        [&] { return LaunchOnDevice(kernel, blocks, stream_); });
  }

  void ExclusiveSum(uint32_t* values, uint32_t count) override {
    RunCub("scan", [&](void* scratch, size_t& bytes) {
      return cub::DeviceScan::ExclusiveSum(scratch, bytes, values, count,
                                           stream_);
    });
  }

  void SortPairs(const uint32_t* keys, const uint32_t* values, uint32_t count,
                 int key_bits, uint32_t* sorted_keys,
                 uint32_t* sorted_values) override {
    RunCub("sort", [&](void* scratch, size_t& bytes) {
      return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, sorted_keys,
                                             values, sorted_values, count, 0,
                                             key_bits, stream_);
    });
  }

 private:
  cudaEvent_t end_event() const { return events_.back(); }

  cudaError_t Allocate(void*& memory, size_t bytes) {
    if (!allocator_.allocate) return cudaMallocAsync(&memory, bytes, stream_);
    memory = allocator_.allocate(bytes, stream_);
    return memory != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  }

  cudaError_t Free(void* memory) {
    if (!allocator_.free) return cudaFreeAsync(memory, stream_);
    // The caller's pool does not know which streams have used the memory.
    const cudaError_t code = cudaStreamSynchronize(stream_);
    if (code == cudaSuccess) allocator_.free(memory);
    return code;
  }

  // Makes the call unless an earlier one failed. Returns whether all is well.
  template <typename Call>
  bool Try(const char* action, Call call) {
    if (error_) return false;
    if (const cudaError_t code = call(); code != cudaSuccess)
      error_ = ErrorFor(code, action);
    return !error_;
  }

  // CUB reports the scratch space that it needs when given none.
  template <typename Call>
  void RunCub(const char* action, Call call) {
    // CUB would return an error that the caller left pending as its own.
    Try("run a call that came before ours", cudaGetLastError);
    size_t bytes = 0;
    Try(action, [&] { return call(nullptr, bytes); });
    void* scratch = scratch_.Reserve(*this, bytes);
    Try(action, [&] { return call(scratch, bytes); });
  }

  // These two nest, and leave the thread on the device that it had.
  void EnterDevice() {
    if (depth_++ > 0) return;
    callers_device_ = device_;
    Try("select the device", [&] { return cudaGetDevice(&callers_device_); });
    if (callers_device_ != device_)
      Try("select the device", [&] { return cudaSetDevice(device_); });
  }
  void LeaveDevice() {
    if (--depth_ == 0 && callers_device_ != device_)
      cudaSetDevice(callers_device_);
  }

  const int device_;
  const Allocator allocator_;
  int callers_device_ = 0;
  int depth_ = 0;
  cudaStream_t stream_ = nullptr;
  std::array<cudaEvent_t, kMarkerCount + 1> events_ = {};
  std::vector<void*> device_memory_;
  std::vector<void*> pinned_memory_;
  Buffer<std::byte> scratch_;
  MaybeError error_;
};

}  // namespace

std::variant<std::unique_ptr<Backend>, Error> OpenCudaBackend(
    Allocator allocator) {
  int device = 0;
  if (const cudaError_t code = cudaGetDevice(&device); code != cudaSuccess)
    return ErrorFor(code, "find a GPU");
  std::unique_ptr<Backend> backend =
      std::make_unique<CudaBackend>(device, std::move(allocator));
  if (MaybeError error = backend->TakeError()) return *std::move(error);
  return backend;
}

}  // namespace sherwood::cuda
