#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/access/access.h"
#include "server/metrics/server_metrics.h"

namespace sherwood {

// Serves /metrics, /ready and /live over HTTP or, if the server has TLS, HTTPS.
// /metrics needs the credentials that a pull does. The two probes need none,
// since an orchestrator has none, and they never wait for a scrape.
class MetricsEndpoint {
 public:
  // `address` is numeric.
  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(
      const std::string& address, const Access& access, ServerMetrics& metrics);

  virtual ~MetricsEndpoint() = default;

  virtual uint16_t port() const = 0;
};

}  // namespace sherwood
