// What the client's and the server's uses of gRPC have in common.

#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/limits.h"
#include "proto/rope.h"

namespace sherwood {

// The trailer on an error that the server gave before it changed anything.
inline constexpr char kRefusedTrailer[] = "sherwood-refused";

// Large frames and windows triple the rate of large messages. Probing for the
// bandwidth would shrink them again.
inline constexpr std::pair<const char*, int> kTransportArguments[] = {
    {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, static_cast<int>(kMaxMessageBytes)},
    {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, (1 << 24) - 1},
    {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 8 << 20},
    {GRPC_ARG_HTTP2_BDP_PROBE, 0},
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
    {GRPC_ARG_ENABLE_CHANNELZ, 0},
};

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

// Shares the large strands, and joins the small ones: each slice costs gRPC
// more than copying a page does.
inline grpc::ByteBuffer ToByteBuffer(const Rope& rope) {
  constexpr size_t kLeastSharedBytes = 4096;
  std::vector<grpc::Slice> slices;
  std::string small;
  for (const auto& [bytes, owner] : rope.strands()) {
    if (bytes.size() < kLeastSharedBytes) {
      small.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      continue;
    }
    if (!small.empty()) slices.emplace_back(std::exchange(small, {}));
    const auto release = [](void* held) { delete static_cast<Rope::Owner*>(held); };
    slices.emplace_back(const_cast<std::byte*>(bytes.data()), bytes.size(), release, new Rope::Owner(owner));
  }
  slices.emplace_back(small);
  return {slices.data(), slices.size()};
}

inline Rope ToRope(const grpc::ByteBuffer& buffer) {
  Rope rope;
  const auto slices = std::make_shared<std::vector<grpc::Slice>>();
  if (!buffer.Dump(slices.get()).ok()) return rope;  // There was no message.
  const Rope::Owner owner = slices;
  for (const grpc::Slice& slice : *slices) rope.Append(std::span(slice.begin(), slice.size()), owner);
  return rope;
}

}  // namespace sherwood
