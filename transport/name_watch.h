#pragma once

#include <memory>
#include <string>

namespace sherwood::internal {

// Notices when a server's name has come to mean another machine. gRPC looks a
// name up again only once its connection has failed, which takes many seconds
// if the old machine has simply vanished. No method waits. Thread-safe.
class NameWatch {
 public:
  // Begins to find out what the name in HOST:PORT means now.
  explicit NameWatch(const std::string& address);

  // False for a numeric address, and for a Unix socket.
  bool has_name() const { return state_ != nullptr; }

  // Whether the last lookup found none of the first one's addresses. It begins
  // another, unless the last is recent.
  bool HasMoved() const;

 private:
  struct State;
  std::shared_ptr<State> state_;  // A lookup may outlive this object.
};

}  // namespace sherwood::internal
