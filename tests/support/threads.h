#pragma once

#include <chrono>
#include <stdexcept>
#include <thread>
#include <vector>

namespace sherwood {

template <typename Body>
void OnThreads(int count, Body body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(body, i);
}

// For what another thread or process will bring about.
template <typename Condition>
void WaitUntil(Condition condition) {
  for (int i = 0; !condition(); ++i) {
    if (i == 6000) throw std::runtime_error("waited a minute in vain");
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace sherwood
