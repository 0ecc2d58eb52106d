#pragma once

#include <cstdio>
#include <cstdlib>

// Stops the process if our own code is wrong. Never use it to check input.
#define SHERWOOD_INVARIANT(condition)                                 \
  do {                                                                \
    if (!(condition)) [[unlikely]] {                                  \
      std::fprintf(stderr, "%s:%d: broken invariant: %s\n", __FILE__, \
                   __LINE__, #condition);                             \
      std::abort();                                                   \
    }                                                                 \
  } while (false)
