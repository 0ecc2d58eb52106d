#include "server/rpc/rpc_metrics.h"

namespace sherwood {
namespace {

prometheus::Family<prometheus::Counter>& Counters(
    prometheus::Registry& registry, const char* name, const char* help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

prometheus::Gauge& OneGauge(prometheus::Registry& registry, const char* name,
                            const char* help) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(
      {});
}

// From a pull of a few keys to a call that is about to time out.
prometheus::Histogram::BucketBoundaries SecondsBuckets() {
  return {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025,
          0.05,   0.1,     0.25,   0.5,   1,      2.5,   10,   60};
}

}  // namespace

RpcMetrics::Method::Method(RpcMetrics& all, std::string name)
    : all_(all),
      name_(std::move(name)),
      seconds_(all.seconds_.Add({{"method", name_}}, SecondsBuckets())),
      received_bytes_(all.received_bytes_.Add({{"method", name_}})),
      sent_bytes_(all.sent_bytes_.Add({{"method", name_}})),
      keys_(all.keys_.Add({{"method", name_}})) {
  // Prometheus sees no increase in a series that starts at 1, and one of these
  // matters.
  all.errors_.Add({{"method", name_}, {"code", "DATA_LOSS"}});
}

void RpcMetrics::Method::CountCall(SteadyClock::duration time,
                                   size_t received_bytes,
                                   size_t sent_bytes) const {
  seconds_.Observe(std::chrono::duration<double>(time).count());
  received_bytes_.Increment(static_cast<double>(received_bytes));
  sent_bytes_.Increment(static_cast<double>(sent_bytes));
}

void RpcMetrics::Method::CountError(absl::StatusCode code) const {
  ++all_.error_count_;
  all_.errors_
      .Add({{"method", name_}, {"code", absl::StatusCodeToString(code)}})
      .Increment();
}

void RpcMetrics::Method::CountKeys(size_t keys) const {
  keys_.Increment(static_cast<double>(keys));
}

RpcMetrics::RpcMetrics()
    : seconds_(prometheus::BuildHistogram()
                   .Name("sherwood_rpc_duration_seconds")
                   .Help("From a call's arrival until its reply is ready.")
                   .Register(registry_)),
      received_bytes_(Counters(registry_, "sherwood_rpc_received_bytes_total",
                               "The size of requests.")),
      sent_bytes_(Counters(registry_, "sherwood_rpc_sent_bytes_total",
                           "The size of replies.")),
      keys_(Counters(registry_, "sherwood_rpc_keys_total",
                     "Keys pulled, written or scanned.")),
      errors_(Counters(registry_, "sherwood_rpc_errors_total",
                       "Calls that failed, in whole or in some slots.")),
      unauthenticated_(Counters(registry_,
                                "sherwood_unauthenticated_calls_total",
                                "Calls with no token, or an unknown one.")
                           .Add({})),
      lanes_(OneGauge(registry_, "sherwood_shared_memory_lanes",
                      "Lanes of shared memory to clients on this host.")),
      lane_bytes_(OneGauge(registry_, "sherwood_shared_memory_bytes",
                           "The memory of those lanes.")),
      lane_calls_(Counters(registry_, "sherwood_shared_memory_calls_total",
                           "Calls that went through shared memory.")
                      .Add({})) {}

void RpcMetrics::CountLaneOpened(size_t bytes) {
  lanes_.Increment();
  lane_bytes_.Increment(static_cast<double>(bytes));
}

void RpcMetrics::CountLaneClosed(size_t bytes) {
  lanes_.Decrement();
  lane_bytes_.Decrement(static_cast<double>(bytes));
}

void RpcMetrics::CountUnauthenticated() {
  ++error_count_;
  unauthenticated_.Increment();
}

}  // namespace sherwood
