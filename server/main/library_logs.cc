#include "server/main/library_logs.h"

#include <event2/event.h>
#include <google/protobuf/stubs/common.h>
#include <grpc/support/log.h>
#include <spdlog/spdlog.h>

#include "transport/grpc_version.h"

// Earlier versions have a log of their own.
#define PROTOBUF_LOGS_TO_ABSEIL (GOOGLE_PROTOBUF_VERSION >= 4022000)

#if PROTOBUF_LOGS_TO_ABSEIL || SHERWOOD_GRPC_LOGS_TO_ABSEIL
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#endif
#if !PROTOBUF_LOGS_TO_ABSEIL
#include <google/protobuf/stubs/logging.h>
#endif

namespace sherwood {

void LogLibraryErrors() {
#if PROTOBUF_LOGS_TO_ABSEIL || SHERWOOD_GRPC_LOGS_TO_ABSEIL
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
#if !SHERWOOD_GRPC_LOGS_TO_ABSEIL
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
