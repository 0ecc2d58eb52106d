#pragma once

#include <sched.h>

namespace sherwood::bench {

// Pins the calling thread, until this object goes.
class Cores {
 public:
  Cores() { sched_getaffinity(0, sizeof(allowed_), &allowed_); }
  ~Cores() { sched_setaffinity(0, sizeof(allowed_), &allowed_); }

  // Threads and children that start later inherit the core.
  void MoveTo(int nth) const {
    for (int core = 0; core < CPU_SETSIZE; ++core) {
      if (!CPU_ISSET(core, &allowed_) || nth-- > 0) continue;
      cpu_set_t one;
      CPU_ZERO(&one);
      CPU_SET(core, &one);
      sched_setaffinity(0, sizeof(one), &one);
      return;
    }
  }

 private:
  cpu_set_t allowed_;
};

}  // namespace sherwood::bench
