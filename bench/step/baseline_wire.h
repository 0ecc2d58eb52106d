// What the baseline's client and server share.
//
// A request has, for each table, a 64-bit count and that many distinct keys. A
// push goes on with a gradient for each key. A pull's reply has their rows.

#pragma once

#include <grpcpp/grpcpp.h>

#include <cstring>
#include <utility>
#include <vector>

#include "bench/step/baseline.h"

namespace sherwood::bench {

inline constexpr char kBaselinePull[] = "/Baseline/Pull";
inline constexpr char kBaselinePush[] = "/Baseline/Push";

// With these a message is one frame, and never waits for a window.
inline constexpr std::pair<const char*, int> kBaselineChannelArguments[] = {
    {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, -1},
    {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, (1 << 24) - 1},
    {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 64 << 20},
    {GRPC_ARG_HTTP2_BDP_PROBE, 0},
    {GRPC_ARG_MINIMAL_STACK, 1},
    {GRPC_ARG_ENABLE_CHANNELZ, 0}};

// Returns make.operator()<dim>().
template <size_t kIndex = 0, typename Make>
auto WithBaselineDim(uint32_t dim, Make make) {
  if constexpr (kIndex + 1 < std::size(kBaselineDims)) {
    if (dim != kBaselineDims[kIndex])
      return WithBaselineDim<kIndex + 1>(dim, make);
  }
  if (dim != kBaselineDims[kIndex]) Fail("the baseline has no such width");
  return make.template operator()<kBaselineDims[kIndex]>();
}

// Reads a message from the slices that it arrived in, without joining them.
class SliceReader {
 public:
  explicit SliceReader(const grpc::ByteBuffer& message) {
    if (!message.Dump(&slices_).ok()) Fail("the baseline got no message");
  }

  void Read(void* to, size_t bytes) {
    if (bytes > rest_.size()) return ReadAcrossSlices(to, bytes);
    std::memcpy(to, rest_.data(), bytes);
    rest_ = rest_.subspan(bytes);
  }

 private:
  void ReadAcrossSlices(void* to, size_t bytes) {
    for (auto* out = static_cast<uint8_t*>(to); bytes > 0;) {
      if (rest_.empty()) {
        if (next_ == slices_.size()) Fail("the baseline got a short message");
        rest_ = {slices_[next_].begin(), slices_[next_].size()};
        ++next_;
      }
      const size_t part = std::min(bytes, rest_.size());
      out = std::copy_n(rest_.data(), part, out);
      rest_ = rest_.subspan(part);
      bytes -= part;
    }
  }

  std::vector<grpc::Slice> slices_;
  size_t next_ = 0;
  std::span<const uint8_t> rest_;
};

}  // namespace sherwood::bench
