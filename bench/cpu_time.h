#pragma once

#include <sys/types.h>

#include <ctime>

#include "bench/store.h"

namespace sherwood::bench {

// Returns the CPU time of all of a process's threads, past and present.
inline double CpuSecondsOf(pid_t process) {
  clockid_t clock = 0;
  timespec time = {};
  if (clock_getcpuclockid(process, &clock) != 0 ||
      clock_gettime(clock, &time) != 0)
    Fail("cannot read a process's CPU time");
  return static_cast<double>(time.tv_sec) +
         static_cast<double>(time.tv_nsec) * 1e-9;
}

}  // namespace sherwood::bench
