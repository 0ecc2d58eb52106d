// Runs measurements in processes of their own, so that resident memory is each
// one's alone, and in short turns, so that a machine whose speed drifts treats
// them alike.

#pragma once

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <utility>
#include <vector>

#include "bench/store.h"

namespace sherwood::bench {

// Lets the other measurements have a turn.
using Yield = std::function<void()>;

// Result must be plain data, and larger than a byte.
template <typename Result>
std::vector<Result> RunInTurns(
    const std::vector<std::function<Result(const Yield&)>>& measurements) {
  std::vector<int> sockets;
  std::vector<pid_t> children;
  char token = 0;
  for (const auto& measure : measurements) {
    int ends[2] = {};
    const pid_t child =
        socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0 ? fork() : -1;
    if (child < 0) Fail("cannot start a process");
    close(ends[child == 0 ? 0 : 1]);
    if (child > 0) {
      sockets.push_back(ends[0]);
      children.push_back(child);
      continue;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const auto await_turn = [&] {
      if (recv(ends[1], &token, 1, 0) != 1) _exit(1);
    };
    await_turn();
    const Result result = measure([&] {
      send(ends[1], &token, 1, 0);
      await_turn();
    });
    send(ends[1], &result, sizeof(result), 0);
    _exit(0);
  }

  std::vector<Result> results(sockets.size());
  for (size_t i = 0, left = sockets.size(); left > 0;
       i = (i + 1) % sockets.size()) {
    if (sockets[i] < 0) continue;
    kill(children[i], SIGCONT);
    send(sockets[i], &token, 1, MSG_NOSIGNAL);
    const ssize_t size = recv(sockets[i], &results[i], sizeof(Result), 0);
    if (size <= 0)
      Fail("a measurement failed; is there memory for so many rows?");
    if (size == 1) {
      kill(children[i], SIGSTOP);  // With any threads that it has.
      continue;
    }
    close(std::exchange(sockets[i], -1));
    wait(nullptr);  // Freeing its memory must not slow the next.
    --left;
  }
  return results;
}

}  // namespace sherwood::bench
