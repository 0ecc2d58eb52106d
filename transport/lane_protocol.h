// A *lane* carries calls between a client and a server on one host, one at a
// time. It is a Unix socket for the small messages below, and a LaneRegion for
// the same protobuf bytes that gRPC would carry.
//
// 1. A call that has found no lane goes by gRPC, with kLaneHeader. If that is
//    the server's own LanePlace, the reply has a LaneOffer in kLaneTrailer.
// 2. The client connects to the offer's socket, and sends the ticket.
// 3. The server sends the countersign with the region's file, or hangs up.
// 4. For each call the client sends a LaneRequest, and gets a LaneAnswer.

#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "os/descriptor.h"
#include "proto/methods.h"

namespace sherwood {

inline constexpr char kLaneHeader[] = "sherwood-lane";
inline constexpr char kLaneTrailer[] = "sherwood-lane-bin";

// Only these methods go by lanes. A LaneRequest names one by its index.
inline constexpr std::array kLaneMethods = {method::kPull, method::kPush,
                                            method::kAssign, method::kErase,
                                            method::kPullPooled};
std::optional<uint32_t> LaneMethodOf(std::string_view path);

// Returns a name for this protocol's version, the running kernel and the
// process's network namespace, or "" if the system does not say. An abstract
// socket's name could be a stranger's in any other place.
const std::string& LanePlace();

using LaneSecret = std::array<uint64_t, 2>;

// A FileId tells a file from all others on the host.
struct FileId {
  // Returns zeros if there is no such file.
  static FileId Of(const std::string& path);
  bool operator==(const FileId&) const = default;

  uint64_t device = 0;
  uint64_t inode = 0;
};

struct LaneOffer {
  uint64_t socket_name;
  LaneSecret ticket;       // The client proves itself with this, once.
  LaneSecret countersign;  // The server proves itself with this.
  uint64_t capacity;       // The lane will hold messages of this many bytes.
  // The server serves gRPC at these, so any other address is a proxy's.
  std::array<char, 80> address;  // HOST:PORT in numbers, and then zeros.
  FileId unix_socket;
};

struct LaneRequest {
  uint64_t method;
  uint64_t bytes;
};

struct LaneAnswer {
  // NOLINTNEXTLINE(performance-enum-size): padding would go on the wire.
  enum Kind : uint32_t {
    kReply,     // The region has a reply of `bytes`.
    kRefused,   // The call failed with `code`, and changed nothing.
    kFailed,    // The call failed with `code`, and may have changed something.
    kTooSmall,  // The call was not begun, since its reply might not fit.
    kBusy,      // The call was not begun, and must wait its turn in gRPC.
  };

  void Set(Kind new_kind, const absl::Status& error) {
    kind = new_kind;
    code = error.raw_code();
    bytes = error.message().copy(message.data(), message.size());
  }
  absl::Status error() const {
    return {static_cast<absl::StatusCode>(code), {message.data(), bytes}};
  }

  // Only the first `bytes` of an error's message are sent.
  std::span<const std::byte> wire() const {
    return std::as_bytes(std::span(this, 1))
        .first(offsetof(LaneAnswer, message) + (kind == kReply ? 0 : bytes));
  }

  Kind kind;
  int32_t code;
  uint64_t bytes;
  std::array<char, 4096> message;
};

template <typename Message>
auto BytesIn(Message& message) {
  if constexpr (std::is_const_v<Message>) {
    return std::as_bytes(std::span(&message, 1));
  } else {
    return std::as_writable_bytes(std::span(&message, 1));
  }
}

// A LaneSocket never waits, raises no signal, and is closed on exec. One that
// could not be made is not open.
class LaneSocket {
 public:
  static LaneSocket Listen(uint64_t name);
  static LaneSocket Connect(uint64_t name);
  LaneSocket Accept() const;

  LaneSocket() = default;

  bool is_open() const { return descriptor_.is_open(); }
  int descriptor() const { return descriptor_.get(); }

  // Returns false if nothing was sent.
  bool Send(std::span<const std::byte> message,
            const Descriptor& file = Descriptor()) const;

  // Returns the next message's whole size, 0 if the connection has ended, or
  // nothing if there is no message yet. A file that is not asked for is closed.
  std::optional<size_t> Receive(std::span<std::byte> message,
                                Descriptor* file = nullptr) const;

  bool HasEnded() const {
    pollfd own = {descriptor(), POLLRDHUP};
    return poll(&own, 1, 0) > 0;
  }

  // Ends the connection, even if a forked child has a copy of the socket.
  void HangUp() const { shutdown(descriptor(), SHUT_RDWR); }
  // Makes the peer's sends fail. It can still be answered.
  void StopReceiving() const { shutdown(descriptor(), SHUT_RD); }

  static constexpr int kBacklog = 128;

 private:
  explicit LaneSocket(int descriptor) : descriptor_(descriptor) {}

  Descriptor descriptor_;
};

}  // namespace sherwood
