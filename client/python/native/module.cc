// sherwood._native, which is private to the package. _native.pyi has its types.

#include "client/python/native/edge.h"
#include "client/transport/fork_guard.h"
#include "transport/grpc_version.h"

#if SHERWOOD_GRPC_LOGS_TO_ABSEIL
#include "absl/log/globals.h"
#endif

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  namespace python = sherwood::python;
  // What a daemon thread or a traceback holds at exit is no leak.
  nanobind::set_leak_warnings(false);
#if SHERWOOD_GRPC_LOGS_TO_ABSEIL
  // gRPC would print a notice whenever a server stops. This copy of Abseil is
  // the package's own, and GRPC_VERBOSITY still overrides the level.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kError);
#endif
  python::BindRows(module);
  python::BindAdmin(module);
  python::BindFrozen(module);
  python::BindLookup(module);
#ifdef SHERWOOD_HAS_CUDA
  python::BindKernelLookup(module);
#endif
  module.attr("VERSION") = SHERWOOD_VERSION;
  module.def("check_not_forked",
             [] { python::Take(sherwood::internal::CheckNotForked()); });
}
