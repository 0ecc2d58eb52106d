#pragma once

#include <chrono>

namespace sherwood {

struct ClientOptions {
  // For each call, and for connecting. Until then the client retries by itself.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);

  // How many asynchronous calls run at once, from 1 to 64. Each has a thread,
  // and a push holds a copy of its gradients. Starting one more blocks.
  int max_async_calls = 4;

  // When a server has restarted without its rows, calls fail with DATA_LOSS.
  // With this set they carry on, and the lost rows start again from their
  // initial values.
  bool accept_data_loss = false;
};

}  // namespace sherwood
