#pragma once

#include <thread>

#include "server/cluster/link.h"
#include "server/state/server_files.h"

namespace sherwood {

// A thread for the work on the disk that follows a change of state, and that
// nothing should wait for: it keeps a copy of the state in the data directory,
// and wipes the slots that the server no longer has.
class Janitor {
 public:
  Janitor(LinkContext& context, const ServerFiles& files);

 private:
  void Run(const std::stop_token& stop);
  bool KeepState();

  LinkContext& context_;
  const ServerFiles& files_;
  uint64_t kept_epoch_ = 0;
  std::jthread thread_;
};

}  // namespace sherwood
