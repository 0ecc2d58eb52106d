#include "server/main/library_logs.h"

#include <event2/event.h>
#include <google/protobuf/stubs/common.h>
#include <grpc/support/log.h>
#include <grpcpp/version_info.h>
#include <spdlog/spdlog.h>

// Each had a log of its own, until it moved to Abseil's.
#define PROTOBUF_LOGS_TO_ABSEIL (GOOGLE_PROTOBUF_VERSION >= 4022000)
#define GRPC_LOGS_TO_ABSEIL \
  (GRPC_CPP_VERSION_MAJOR > 1 || GRPC_CPP_VERSION_MINOR >= 65)

#if PROTOBUF_LOGS_TO_ABSEIL || GRPC_LOGS_TO_ABSEIL
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#endif
#if !PROTOBUF_LOGS_TO_ABSEIL
#include <google/protobuf/stubs/logging.h>
#endif

namespace sherwood {

void LogLibraryErrors() {
#if PROTOBUF_LOGS_TO_ABSEIL || GRPC_LOGS_TO_ABSEIL
  struct Sink final : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      if (entry.log_severity() >= absl::LogSeverity::kError)
        spdlog::warn("gRPC: {}", std::string(entry.text_message()));
    }
  };
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new Sink);  // gRPC's threads outlive main.
#endif
#if !GRPC_LOGS_TO_ABSEIL
  gpr_set_log_function([](gpr_log_func_args* entry) {
    if (entry->severity == GPR_LOG_SEVERITY_ERROR)
      spdlog::warn("gRPC: {}", entry->message);
  });
#endif
#if !PROTOBUF_LOGS_TO_ABSEIL
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel, const char*, int,
         const std::string& text) { spdlog::warn("protobuf: {}", text); });
#endif
  event_set_log_callback(
      [](int, const char* text) { spdlog::warn("libevent: {}", text); });
}

}  // namespace sherwood
