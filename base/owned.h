#pragma once

#include <memory>

namespace sherwood {

template <auto Free>
struct FreeWith {
  void operator()(auto* pointer) const { Free(pointer); }
};

// Owns an object of a C library, as in Owned<SSL, SSL_free>.
template <typename T, auto Free>
using Owned = std::unique_ptr<T, FreeWith<Free>>;

}  // namespace sherwood
