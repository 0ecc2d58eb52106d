#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/cuda/backend.h"

namespace sherwood::cuda {

// Passes everything on to a backend, and can keep the launches to run again.
class Recorder final : public Backend {
 public:
  struct Step {
    std::string name;
    std::function<void()> run;
  };

  explicit Recorder(std::unique_ptr<Backend> backend)
      : backend_(std::move(backend)) {
    headroom = false;
  }

  template <typename Work>
  std::vector<Step> Record(Work work) {
    std::vector<Step> steps;
    steps_ = &steps;
    work();
    steps_ = nullptr;
    return steps;
  }

  void AdoptThread() override { backend_->AdoptThread(); }
  void Begin(Stream stream) override { backend_->Begin(stream); }
  MaybeError End() override { return backend_->End(); }
  MaybeError TakeError() override { return backend_->TakeError(); }
  MaybeError Await(Marker marker) override { return backend_->Await(marker); }
  void* AllocatePinned(size_t bytes) override {
    return backend_->AllocatePinned(bytes);
  }
  void* Reallocate(void* old, size_t bytes) override {
    return backend_->Reallocate(old, bytes);
  }
  void Mark(Marker marker) override { backend_->Mark(marker); }
  void Copy(void* to, const void* from, size_t bytes) override {
    backend_->Copy(to, from, bytes);
  }
  void Launch(const Kernel& kernel, uint32_t blocks) override {
    static constexpr const char* kNames[] = {
        "gather", "pad",      "insert", "resolve", "number", "export", "pull",
        "pull",   "pull",     "pull",   "pull",    "pull",   "pull",   "pull",
        "pull",   "sequence", "runs",   "trace",   "fold",   "fold",   "fold",
        "push",   "push",     "push",   "uncount"};
    static_assert(std::size(kNames) == std::variant_size_v<Kernel>);
    Run(kNames[kernel.index()],
        [=, this] { backend_->Launch(kernel, blocks); });
  }
  void ExclusiveSum(uint32_t* values, uint32_t count) override {
    Run("scan", [=, this] { backend_->ExclusiveSum(values, count); });
  }
  void SortPairs(const uint32_t* keys, const uint32_t* values, uint32_t count,
                 int key_bits, uint32_t* sorted_keys,
                 uint32_t* sorted_values) override {
    Run("sort", [=, this] {
      backend_->SortPairs(keys, values, count, key_bits, sorted_keys,
                          sorted_values);
    });
  }

 private:
  template <typename Work>
  void Run(const char* name, Work work) {
    work();
    if (steps_ != nullptr) steps_->push_back({name, work});
  }

  std::unique_ptr<Backend> backend_;
  std::vector<Step>* steps_ = nullptr;
};

}  // namespace sherwood::cuda
