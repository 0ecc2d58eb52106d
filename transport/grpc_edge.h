// What the client's and the server's uses of gRPC have in common.

#pragma once

#include <grpc/grpc.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/limits.h"
#include "proto/rope.h"

namespace sherwood {

// The trailer on an error that the server gave before it changed anything.
inline constexpr char kRefusedTrailer[] = "sherwood-refused";

// The trailer that asks a client to make its next calls on a new connection.
// That frees the read buffer which a large request has left in the server.
inline constexpr char kReconnectTrailer[] = "sherwood-reconnect";

// The header with a request's size. A server sets that much memory aside for it
// or, without the header, enough for the largest.
inline constexpr char kSizeHeader[] = "sherwood-bytes";

// The header that tells the clients of a Unix socket apart.
inline constexpr char kClientHeader[] = "sherwood-client";

inline constexpr std::pair<const char*, int> kTransportArguments[] = {
    {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, static_cast<int>(kMaxMessageBytes)},
    {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, (1 << 24) - 1},
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
    {GRPC_ARG_ENABLE_CHANNELZ, 0},
};

// gRPC shuts down with its last channel or server, and may then wait 10 s for a
// poller of its own. That would hold up a client's destructor, or a server's
// last snapshot.
inline void KeepGrpcRunning() {
  static std::once_flag once;
  std::call_once(once, grpc_init);
}

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message())};
}

inline absl::Status FromGrpc(const grpc::Status& status) {
  if (status.error_code() == grpc::UNIMPLEMENTED &&
      status.error_message().empty())
    return absl::UnimplementedError(
        "the server does not have this call: it may be an earlier version");
  return {static_cast<absl::StatusCode>(status.error_code()),
          status.error_message()};
}

// Each slice costs gRPC more than copying a page does.
inline constexpr size_t kLeastSharedBytes = 4096;

// Converts a rope for gRPC. It shares the large strands, and joins the small
// ones.
inline grpc::ByteBuffer ToByteBuffer(const Rope& rope) {
  std::vector<grpc::Slice> slices;
  std::string small;
  for (const auto& [bytes, owner] : rope.strands()) {
    if (bytes.size() < kLeastSharedBytes) {
      small.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      continue;
    }
    if (!small.empty()) slices.emplace_back(std::exchange(small, {}));
    const auto release = [](void* held) {
      delete static_cast<Rope::Owner*>(held);
    };
    slices.emplace_back(const_cast<std::byte*>(bytes.data()), bytes.size(),
                        release, new Rope::Owner(owner));
  }
  slices.emplace_back(small);
  return {slices.data(), slices.size()};
}

// Moves the buffer's bytes into a rope, without copying them.
inline Rope TakeRope(grpc::ByteBuffer& buffer) {
  // The last reference must be the buffer's: unlike a slice, it enters gRPC's
  // execution context before it frees memory, which gRPC may need.
  struct Held {
    grpc::ByteBuffer buffer;
    std::vector<grpc::Slice> slices;
  };
  const auto held = std::make_shared<Held>();
  held->buffer.Swap(&buffer);
  Rope rope;
  if (!held->buffer.Dump(&held->slices).ok())
    return rope;  // There was no message.
  const Rope::Owner owner = held;
  for (const grpc::Slice& slice : held->slices)
    rope.Append(std::span(slice.begin(), slice.size()), owner);
  return rope;
}

}  // namespace sherwood
