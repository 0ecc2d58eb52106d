#pragma once

#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "s3/timeouts.h"

namespace sherwood::s3 {

// Runs a shell command and returns what it prints. Its errors are discarded,
// since they may have secrets in them. A failure's message has no subject, as
// in "was killed".
absl::StatusOr<std::string> OutputOf(const std::string& command,
                                     Timeouts::Time limit,
                                     const std::stop_token& stop);

}  // namespace sherwood::s3
