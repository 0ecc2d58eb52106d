// The seam between the code that plans launches and the machine that runs them.
// Nothing on either side needs more than the CUDA toolkit.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "client/cuda/kernels/pull_sparse.h"
#include "client/cuda/kernels/push_sparse.h"
#include "client/cuda/kernels/unique.h"
#include "sherwood/cuda/types.h"

namespace sherwood::cuda {

struct Error {
  enum Kind : uint8_t { kBadInput, kNoDevice, kOutOfMemory, kDeviceFault };
  Kind kind;
  std::string message;
};
using MaybeError = std::optional<Error>;

using Kernel = std::variant<
    GatherKernel, PadKernel, InsertKernel, ResolveKernel, NumberKernel,
    ExportKernel, PullSparseKernel<float, float>,
    PullSparseKernel<float, __half>, PullSparseKernel<float, __nv_bfloat16>,
    PullSparseKernel<__half, float>, PullSparseKernel<__half, __half>,
    PullSparseKernel<__half, __nv_bfloat16>,
    PullSparseKernel<__nv_bfloat16, float>,
    PullSparseKernel<__nv_bfloat16, __half>,
    PullSparseKernel<__nv_bfloat16, __nv_bfloat16>, SequenceKernel,
    FindRunsKernel, TraceKernel, FoldKernel<float>, FoldKernel<__half>,
    FoldKernel<__nv_bfloat16>, PushSparseKernel<float>,
    PushSparseKernel<__half>, PushSparseKernel<__nv_bfloat16>, UncountKernel>;

enum class Memory : uint8_t { kDevice, kPinned };

// One ordered line of work on one device, used by one thread at a time.
//
// Work is queued between Begin and End, and follows all earlier work even if
// that was on another stream. After a failure nothing more is queued until End
// has reported it, so callers check once.
class Backend {
 public:
  // Points in the line that the host can wait for.
  enum Marker : uint8_t {
    kKeysExported,
    kPullPlanned,
    kReducePlanned,
    kGradientsDownloaded,
    kDrained,
    kMarkerCount
  };

  // The destructor waits for queued work, and frees all pinned memory.
  virtual ~Backend() = default;

  // Moves a new thread to this device for good. Otherwise its first call would
  // create a context on device 0.
  virtual void AdoptThread() = 0;

  // Refuses a stream that is being captured into a graph.
  [[nodiscard]] virtual MaybeError CheckStream(Stream) { return {}; }

  virtual void Begin(Stream stream) = 0;
  [[nodiscard]] virtual MaybeError End() = 0;

  // Reports and forgets the first failure, as End does.
  [[nodiscard]] virtual MaybeError TakeError() = 0;

  // Blocks until the work before the last Mark is done.
  [[nodiscard]] virtual MaybeError Await(Marker marker) = 0;
  // Blocks until all the work that has been queued is done.
  [[nodiscard]] MaybeError Drain(Stream stream) {
    Begin(stream);
    Mark(kDrained);
    if (MaybeError error = End()) return error;
    return Await(kDrained);
  }

  // Returns null on failure. Kernels can reach pinned memory too. It is kept
  // until the end, since freeing it would stop the whole device.
  virtual void* AllocatePinned(size_t bytes) = 0;

  // The rest is for use between Begin and End.

  // Replaces `old`, which may be null, with new uninitialized device memory.
  // Returns null on failure. Whatever is left is freed with the backend.
  virtual void* Reallocate(void* old, size_t bytes) = 0;
  virtual void Mark(Marker marker) = 0;
  virtual void Copy(void* to, const void* from, size_t bytes) = 0;
  virtual void Launch(const Kernel& kernel, uint32_t blocks) = 0;
  virtual void ExclusiveSum(uint32_t* values, uint32_t count) = 0;
  // A stable sort by the low `key_bits` bits of the keys.
  virtual void SortPairs(const uint32_t* keys, const uint32_t* values,
                         uint32_t count, int key_bits, uint32_t* sorted_keys,
                         uint32_t* sorted_values) = 0;

  // Batches vary, so buffers grow by half as much again as they must. Tests
  // turn that off, so that a sanitizer sees any access past the end.
  bool headroom = true;
};

// Opens the calling thread's current device.
std::variant<std::unique_ptr<Backend>, Error> OpenCudaBackend(
    Allocator allocator = {});

}  // namespace sherwood::cuda
