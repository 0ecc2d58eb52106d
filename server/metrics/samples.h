#pragma once

#include <prometheus/metric_family.h>

#include <algorithm>
#include <string>
#include <vector>

namespace sherwood {

// The metrics of one scrape.
class Samples {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  // A name that ends in _total is a counter's, and any other is a gauge's.
  void Add(const std::string& name, const char* help, auto value,
           Labels labels = {}) {
    auto family =
        std::ranges::find(families, name, &prometheus::MetricFamily::name);
    if (family == families.end())
      family = families.insert(
          family, {name, help,
                   name.ends_with("_total") ? prometheus::MetricType::Counter
                                            : prometheus::MetricType::Gauge});
    family->metric.push_back({.label = std::move(labels),
                              .counter = {static_cast<double>(value)},
                              .gauge = {static_cast<double>(value)}});
  }

  std::vector<prometheus::MetricFamily> families;
};

}  // namespace sherwood
