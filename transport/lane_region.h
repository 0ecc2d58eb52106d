#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "os/descriptor.h"
#include "proto/rope.h"

namespace sherwood {

// A LaneRegion is one end's mapping of a lane's shared memory. It holds one
// message: a request, and then the reply in its place.
//
// A word before the message says whether the client is using the lane, so that
// the server never takes back memory that is being read. A client that lies
// there spoils its own calls, and keeps a lane that others might have had.
class LaneRegion {
 public:
  static constexpr size_t kHeaderBytes = 64;

  // Returns a file whose pages all exist and whose size nobody can change. It
  // is not open if the system refuses.
  static Descriptor MakeFile(size_t capacity);

  // Maps every page, so that no call takes a fault. A forked child does not get
  // the mapping. Returns null if the system refuses, or the file is too small.
  static std::unique_ptr<LaneRegion> Map(const Descriptor& file,
                                         size_t capacity);

  LaneRegion(const LaneRegion&) = delete;
  ~LaneRegion();

  size_t capacity() const { return capacity_; }

  // The message must fit the capacity, for both Write and View.
  void Write(const Rope& message) const;
  Rope View(size_t bytes, const Rope::Owner& owner) const;

  // The server offers the region once, and the client after each use.
  void MarkIdle() const { state().store(kIdle, std::memory_order_release); }
  bool is_idle() const { return state().load() == kIdle; }
  // The client claims an idle region for a call, unless the server has first
  // revoked it. Each returns false if the region was not idle.
  bool Claim() const { return LeaveIdle(kInUse); }
  bool Revoke() const { return LeaveIdle(kRevoked); }

  // Frees the pages, even if the other end keeps its mapping.
  void Discard() const;

 private:
  // A page that has been discarded reads as zeros, and so as revoked.
  enum State : uint8_t { kRevoked = 0, kIdle, kInUse };

  LaneRegion(std::byte* start, size_t capacity)
      : start_(start), capacity_(capacity) {}

  std::atomic_ref<uint8_t> state() const {
    return std::atomic_ref(*reinterpret_cast<uint8_t*>(start_));
  }
  bool LeaveIdle(State next) const {
    uint8_t expected = kIdle;
    return state().compare_exchange_strong(expected, next);
  }

  std::byte* const start_;
  const size_t capacity_;
};

}  // namespace sherwood
