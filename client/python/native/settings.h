// Settings, from the package's dataclasses and back.

#pragma once

#include "client/python/native/edge.h"
#include "sherwood/client_options.h"
#include "sherwood/table_config.h"

namespace sherwood::python {

inline constexpr std::array kReductionNames = {"mean", "sum"};

ClientOptions ReadClientOptions(nb::handle options);
Optimizer ReadOptimizer(nb::handle optimizer);
Retention ReadRetention(nb::handle retention);
TableConfig ReadTableConfig(nb::handle config);

nb::object ToPython(const TableConfig& config);

}  // namespace sherwood::python
