// The differences that matter between the versions of gRPC that we build with.

#pragma once

#include <grpcpp/version_info.h>

#define SHERWOOD_GRPC_IS_AT_LEAST(major, minor)              \
  (GRPC_CPP_VERSION_MAJOR * 1000 + GRPC_CPP_VERSION_MINOR >= \
   (major) * 1000 + (minor))

// Earlier versions have a log of their own.
#define SHERWOOD_GRPC_LOGS_TO_ABSEIL SHERWOOD_GRPC_IS_AT_LEAST(1, 65)

namespace sherwood {

// Whether a server that has touched its memory quota then refuses every call
// for several seconds. Earlier versions only free their buffers.
inline constexpr bool kGrpcStallsAtQuota = SHERWOOD_GRPC_IS_AT_LEAST(1, 68);

}  // namespace sherwood
