#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <atomic>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/clock.h"

namespace sherwood {

// Counts calls by their method. That costs a few additions for a call, and
// nothing for a key. Thread-safe.
class RpcMetrics {
 public:
  // One method's counters. It is cheap to copy.
  class Method {
   public:
    void CountCall(SteadyClock::duration time, size_t received_bytes,
                   size_t sent_bytes) const;
    // Counts a call that failed, in whole or in some slots.
    void CountError(absl::StatusCode code) const;
    void CountKeys(size_t keys) const;

    uint64_t keys() const { return static_cast<uint64_t>(keys_.Value()); }

   private:
    friend class RpcMetrics;
    Method(RpcMetrics& all, std::string name);

    RpcMetrics& all_;
    const std::string name_;
    prometheus::Histogram& seconds_;
    prometheus::Counter& received_bytes_;
    prometheus::Counter& sent_bytes_;
    prometheus::Counter& keys_;
  };

  RpcMetrics();

  // Returns the counters for a path such as "/sherwood.v1.Rows/Pull". The same
  // path gives the same counters.
  Method Of(const std::string& path) {
    return {*this, path.substr(path.rfind('/') + 1)};
  }

  void CountUnauthenticated();

  // These count the lanes of shared memory, and the calls that went by them.
  void CountLaneOpened(size_t bytes);
  void CountLaneClosed(size_t bytes);
  void CountLaneCall() { lane_calls_.Increment(); }

  uint64_t errors() const { return error_count_; }  // Errors of every kind.

  std::vector<prometheus::MetricFamily> Collect() const {
    return registry_.Collect();
  }

 private:
  prometheus::Registry registry_;
  prometheus::Family<prometheus::Histogram>& seconds_;
  prometheus::Family<prometheus::Counter>& received_bytes_;
  prometheus::Family<prometheus::Counter>& sent_bytes_;
  prometheus::Family<prometheus::Counter>& keys_;
  prometheus::Family<prometheus::Counter>& errors_;
  prometheus::Counter& unauthenticated_;
  prometheus::Gauge& lanes_;
  prometheus::Gauge& lane_bytes_;
  prometheus::Counter& lane_calls_;
  std::atomic<uint64_t> error_count_ = 0;
};

}  // namespace sherwood
