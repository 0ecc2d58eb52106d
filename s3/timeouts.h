#pragma once

#include <chrono>

namespace sherwood::s3 {

// How long a store is waited for. Tests shorten these.
struct Timeouts {
  using Time = std::chrono::milliseconds;

  // A request is sent again if no byte moves for this long. The limit doubles
  // with each such stall, up to `longest_stall`.
  Time first_stall{2'000};
  Time longest_stall{10'000};
  // A request that has been failing for this long is not sent again.
  Time trouble{23'000};
  // This replaces `trouble` if nothing at the endpoint has ever answered as S3
  // does. A wrong setting is then more likely than a store that is restarting.
  Time absence{2'000};
  // All that a writer's destructor spends on the abort of its upload.
  Time abort{1'000};
  Time credential_process{20'000};
};

}  // namespace sherwood::s3
